// Package limit checks and describes one limit, as a user wrote it.
package limit

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// The bounds of a limit. Within them, the scripts count permits exactly, and
// times to within a microsecond.
const (
	MaxCount  = 1_000_000_000_000
	minWindow = time.Millisecond
	MaxWindow = 3660 * 24 * time.Hour
)

// Limit is one rule of a limiter, which may not be valid yet.
type Limit struct {
	Spec   store.Limit
	Refill int64  // of a manual bucket
	Misuse string // a method was called that does not apply
}

func (l Limit) String() string { return Describe(l.Spec) }

// Describe writes a limit for people, such as "100/min per key".
func Describe(l store.Limit) string {
	unit := map[time.Duration]string{time.Second: "s", time.Minute: "min", time.Hour: "h", 24 * time.Hour: "day"}[l.Window]
	unit = cmp.Or(unit, store.ShortDuration(l.Window))
	text, kind := fmt.Sprintf("%d/%s", l.Count, unit), ""
	switch l.Algorithm {
	case store.Sliding:
	case store.Fixed, store.Aligned:
		kind = fmt.Sprintf(" (%s window)", l.Algorithm)
	case store.GCRA:
		kind = fmt.Sprintf(" (GCRA, burst %d)", l.Extra)
	case store.Tokens:
		text, kind = fmt.Sprintf("%d tokens", l.Count), fmt.Sprintf(" (gains %d/%s)", l.Extra, unit)
	case store.Manual:
		text, kind = fmt.Sprintf("%d tokens", l.Count), " (refilled by hand)"
	case store.Concurrent:
		text = fmt.Sprintf("%d at once", l.Count)
	case store.Circuit:
		return fmt.Sprintf("opens at %d/%s failures", l.Count, unit)
	}
	switch l.Scope {
	case store.PerKey:
		text += " per key"
	case store.Named:
		text += fmt.Sprintf(" for %q", l.Bucket.Text())
	case store.Overall:
	}
	return text + kind
}

// CheckCount reports a count that is out of range.
func CheckCount(field string, n int64) error {
	if n < 1 || n > MaxCount {
		return fmt.Errorf("%s is %d, want 1 to %d", field, n, int64(MaxCount))
	}
	return nil
}

// CheckWindow reports a window that is out of range.
func CheckWindow(field string, d time.Duration) error {
	if d < minWindow || d > MaxWindow {
		return fmt.Errorf("%s is %v, want 1ms to 10 years", field, d)
	}
	return nil
}

// Check reports what is wrong with the limit.
func (l Limit) Check() error {
	s := l.Spec
	switch {
	case l.Misuse != "":
		return errors.New(l.Misuse)
	case s.Scope == store.Named && s.Bucket == store.None:
		return errors.New("the bucket's name is empty")
	}
	switch s.Algorithm {
	case store.Sliding, store.Fixed, store.Aligned:
		return cmp.Or(CheckCount("count", s.Count), CheckWindow("window", s.Window))
	case store.GCRA:
		return cmp.Or(CheckCount("count", s.Count), CheckWindow("window", s.Window), CheckCount("burst", s.Extra))
	case store.Tokens:
		return cmp.Or(CheckCount("capacity", s.Count), CheckCount("refill", s.Extra), CheckWindow("period", s.Window))
	case store.Manual:
		return cmp.Or(CheckCount("capacity", s.Count), CheckCount("refill", l.Refill))
	case store.Concurrent:
		return CheckCount("count", s.Count)
	default:
		return errors.New("it is the zero Limit, want one from PerSecond, Concurrent and the like")
	}
}

// WholeMicros rounds up to the scripts' unit, which errs on the side of the limit.
func WholeMicros(d time.Duration) time.Duration {
	return (d + time.Microsecond - 1).Truncate(time.Microsecond)
}
