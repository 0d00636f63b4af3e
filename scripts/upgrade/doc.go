// Package upgrade tests that workers of the released commit and of this tree can
// share one Redis. The file scripts/released names that commit.
package upgrade
