package produce

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/clock"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/fault"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/gate"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

const (
	// unknownWait is what a caller is told when the limits do not say when there will be room.
	unknownWait = time.Second
	// A caller that waits for room asks again after shortestPoll, and then less
	// often. Room may come at any time, as when a limit is raised.
	shortestPoll = 5 * time.Millisecond
	longestPoll  = 250 * time.Millisecond
)

// FullError reports a job that a cap has kept out.
type FullError struct {
	gate       *gate.Gate
	Cap        int
	OfKey      bool
	RetryAfter time.Duration
}

func (*FullError) Error() string { return fault.ErrBacklogFull.Error() }

// reserve keeps a place in the backlog for each item that has a cap, or gives it
// an error. The place counts until the item is in line, so that producers who
// ask at the same time cannot pass the cap together.
func (p *Producer) reserve(ctx context.Context, items []item) {
	var capped []*item
	for i := range items {
		if it := &items[i]; !it.decided() && it.flow.capped() {
			capped = append(capped, it)
		}
	}
	for g, items := range groupBy(capped, func(it *item) *gate.Gate { return it.gate }) {
		ops := make([]store.Op, len(items))
		for i, it := range items {
			it.op.Lease = p.gates.Store.Nonce()
			ops[i] = it.op
			ops[i].Kind, ops[i].Caps = store.Reserve, store.Caps{Most: int64(it.flow.MaxBacklog), MostOfKey: int64(it.flow.MaxKeyBacklog)}
		}
		replies, err := g.Store.DoAll(ctx, ops)
		for i, it := range items {
			if err != nil {
				it.result.Err = fault.FromRedis(ctx, err)
				it.unreserve()
			} else if r := replies[i]; r.Verdict != store.Admitted {
				if r.Wait == store.Forever {
					r.Wait = 0
				}
				it.result.Err = &FullError{gate: g, Cap: int(r.Count), OfKey: r.Turn, RetryAfter: cmp.Or(r.Wait, unknownWait)}
			}
		}
	}
}

// unreserve gives up the place of an item that will not join its line, if it has one.
func (it *item) unreserve() {
	if it.op.Lease != "" {
		it.gate.Store.Send(store.Op{Kind: store.Unreserve, Key: it.op.Key, Stamp: it.op.Stamp})
	}
}

// EnqueueWait enqueues a job as soon as its backlog has room. If ctx ends while it
// waits, it returns the last refusal together with ctx's error.
func (p *Producer) EnqueueWait(ctx context.Context, job Job) (r Result, full *FullError) {
	for poll := shortestPoll; ; poll = min(2*poll, longestPoll) {
		r = p.enqueue(ctx, []Job{job})[0]
		refusal, refused := errors.AsType[*FullError](r.Err)
		if refused {
			if full = refusal; p.gates.Clock.Nap(ctx, min(full.RetryAfter, poll/2+clock.Jitter(poll/2)), nil) {
				continue
			}
			r.Err = ctx.Err()
		}
		if full == nil || ctx.Err() == nil || r.Err == nil {
			return r, nil
		}
		full.gate.KeptOut()
		return r, full
	}
}
