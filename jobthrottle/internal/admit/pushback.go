package admit

import (
	"context"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/attempt"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/call"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/fault"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/gate"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// An upstream that keeps refusing a job, and names no wait worth the name, gets
// leastPause, and twice as long each time up to longestLeastPause.
const (
	leastPause        = time.Second
	longestLeastPause = time.Minute
)

// PushBack pauses a pass's key, or every key, because the upstream has refused
// the job and asked for a wait. It returns the job's release, which keeps the
// job's place in line.
func PushBack(ctx context.Context, p *attempt.Pass, wait time.Duration, everyKey bool) error {
	if earlier := p.Attempt.Ticket.Pushbacks; wait <= 0 || wait < leastPause && earlier > 0 {
		wait = min(leastPause<<min(earlier, 10), longestLeastPause)
	}
	r := UpstreamRelease(wait)
	// The others must hear of it even if this job's time is up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), gate.Timeout)
	defer cancel()
	g, pause := p.Request.Gate, store.Op{Kind: store.PauseKey, Key: p.Request.Key, Span: r.After}
	if everyKey {
		pause = store.Op{Kind: store.Pause, Span: r.After}
	}
	a := &admission{Attempt: p.Attempt, gates: g.Set}
	if _, err := g.Control(ctx, pause); err != nil {
		r.Detail = fault.Cause(r.Detail + "; other jobs were not paused: " + err.Error())
	} else {
		a.keepPlace(ctx, p, r)
	}
	return a.bound(p.Request, r)
}

// UpstreamRelease returns the release of a job that the upstream has asked to wait.
func UpstreamRelease(wait time.Duration) *attempt.Release {
	wait = attempt.ClampDelay(wait)
	return &attempt.Release{
		Headline: "Released to retry", Detail: "The upstream asked to wait " + wait.Round(time.Millisecond).String(),
		After: wait, Pushback: true,
	}
}

// keepPlace stands the job in its paused line, ahead of those that came after it.
func (a *admission) keepPlace(ctx context.Context, p *attempt.Pass, r *attempt.Release) {
	request := *p.Request
	n := a.findSeats([]call.Request{request})[0]
	if n.Drop || !a.canWait(n) {
		return
	}
	op := n.Op(store.Stand)
	op.Since = max(p.Op.At-1, 0) // if it has never waited, it came just before it was admitted
	if reply, err := a.ask(ctx, n, op); err == nil && reply.Place > 0 {
		r.From, r.Seats, r.After = a.Attempt, a.seatsFrom(n), min(reply.ETA, longestPark)+parkSlack
	}
}
