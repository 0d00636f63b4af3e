// Package clock is a process's own time, which tests replace. Limits go by
// Redis's clock, not by this one.
package clock

import (
	"context"
	"math/rand/v2"
	"time"
)

// Clock tells the time, and waits.
type Clock interface {
	Now() time.Time
	// Nap waits for d, or less if wake is signalled or the clock is moved. It
	// reports whether ctx is still live. wake may be nil.
	Nap(ctx context.Context, d time.Duration, wake <-chan struct{}) bool
}

// Wall is the real clock.
type Wall struct{}

// Now implements [Clock].
func (Wall) Now() time.Time { return time.Now() }

// Nap implements [Clock].
func (Wall) Nap(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	return nap(ctx, d, wake, nil)
}

func nap(ctx context.Context, d time.Duration, wake, moved <-chan struct{}) bool {
	if d <= 0 {
		return ctx.Err() == nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-moved:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Signal wakes whoever naps on ch, now or next. ch must have room for one.
func Signal(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// Jitter returns a random span below d.
func Jitter(d time.Duration) time.Duration {
	return rand.N(d) //nolint:gosec // it only spreads retries
}
