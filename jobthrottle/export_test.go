package jobthrottle

import (
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/clock"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/waitq"
)

// Waiters returns the set of calls that stand in this process's queues, so that
// a test can tell when one has taken its place.
func (l *Limiter) Waiters() map[*waitq.Waiter]bool {
	all := map[*waitq.Waiter]bool{}
	for _, w := range l.calls.Catalog.Lookup(l.calls.Name).Gate.Waiters.All() {
		all[w] = true
	}
	return all
}

// WithStoppedClock stops a process's own clock, so that it counts as busy however slow the machine is.
func WithStoppedClock() Option {
	return func(s *settings) { s.SetClock(stoppedClock{at: time.Now()}) }
}

type stoppedClock struct {
	clock.Wall
	at time.Time
}

func (c stoppedClock) Now() time.Time { return c.at }
