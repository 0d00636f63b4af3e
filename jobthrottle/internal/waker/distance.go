package waker

import (
	"slices"
	"time"
)

// distance measures a round trip to Redis from one visitor's visits. It errs on
// the short side, since a job that is woken too early costs a dequeue.
type distance struct {
	recent [4]time.Duration
	next   int
	// The last visit, by Redis's clock in microseconds and by ours.
	lastAt    int64
	lastReply time.Time
}

// note adds a visit. A trip is no longer than Redis's clock says that it was.
func (d *distance) note(sent, replied time.Time, at int64) {
	byRedis := time.Duration(at-d.lastAt)*time.Microsecond - sent.Sub(d.lastReply)
	d.recent[d.next], d.next = max(min(replied.Sub(sent), byRedis), 0), (d.next+1)%len(d.recent)
	d.lastAt, d.lastReply = at, replied
}

// trip returns the least of the recent trips: a slow one is mostly a busy machine.
func (d *distance) trip() time.Duration { return slices.Min(d.recent[:]) }
