package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/throttletest"
)

func TestStatusShowsACircuitsPolicy(t *testing.T) {
	t.Parallel()
	r := throttletest.New(t)
	_, err := r.Throttler().CircuitWith("crm", 1, time.Minute, jobthrottle.CircuitPolicy{Ratio: 0.4, Slow: 2 * time.Second, MaxWaiting: 9})
	require.NoError(t, err)
	sh := at(t, r.Addr())
	eventually(t, func() bool { return strings.Contains(sh.ok("status"), "crm") })
	assert.Contains(t, sh.ok("status"), "failures must be 40% of outcomes, a call over 2s is a failure, a line holds 9 at most")
	assert.Regexp(t, `"ratio": ?0.4,\s*"slow_seconds": ?2,\s*"max_waiting": ?9`, sh.ok("status", "--json"))
}
