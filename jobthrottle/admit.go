package jobthrottle

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/call"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/clock"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/gate"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// Admit decides for the task in ctx. It returns a permit, to end with
// [Permit.Done], or an error for the handler to return. That error is usually a
// release (see [IsReleased]): the task then has a place in line, and is woken in
// its turn. It is also a release if Redis fails, the limiter is not defined or
// the Throttler is closed.
//
// When Admit turns a task away, the permits that it holds from other limiters and
// circuits are given back. While it holds one for the same limiter and key, Admit
// takes only what a higher cost adds. Middleware built on Admit should be wrapped
// in [Throttler.Releasable].
func (l *Limiter) Admit(ctx context.Context, key string, opts ...CallOption) (*Permit, error) {
	p, err := admit(ctx, l.th, func() (call.Request, error) {
		r, err := l.calls.Resolve(ctx, key, callOptions(opts))
		if err == nil {
			r.Def.Announce()
			err = r.CheckCost()
		}
		return r, err
	})
	return newPermit(p), err
}

// admission is one task at one gate.
type admission struct {
	*call.Request
	th *Throttler
	d  *delivery
	// paid is the part of its cost that the task has taken here already.
	paid int64

	// These are set only for a task that can stand in line.
	job  store.Job
	seat asynqcompat.Seat  // where it stands if refused
	from *asynqcompat.Seat // its seat at the other gate that woke it
}

// admit decides the request that resolve returns. The time that resolve takes is
// the gate's, not the job's.
func admit(ctx context.Context, th *Throttler, resolve func() (call.Request, error)) (*gate.Permit, error) {
	if err := ctx.Err(); err != nil {
		return nil, BeforeStart(err)
	}
	d := deliveryOf(ctx)
	if d == nil {
		d = &delivery{th: th}
	}
	d.locked(func() { d.atGate = true })
	r, err := resolve()
	a := admission{Request: &r, th: th, d: d}
	if err != nil {
		return nil, a.turnAway(a.unusable(err))
	}
	if d.task != nil && d.th != th {
		th.gates.Log.Once(slog.LevelWarn, "jobthrottle: a job's middleware and its server are from two Throttlers, so it has no place in line; use one")
	}

	var p *gate.Permit
	if held := a.heldAlready(); len(held) > 0 {
		p, err = a.decideAgain(ctx, held)
	} else {
		p, err = a.decide(ctx)
	}
	if err != nil {
		return nil, err
	}
	d.hold(p)
	d.passed()
	return p, nil
}

func (a *admission) canStandInLine() bool {
	return a.d.task != nil && a.d.th == a.th && a.ReleaseAfter == 0
}

func (a *admission) decide(ctx context.Context) (*gate.Permit, error) {
	g, sent := a.Gate, time.Now()
	var order gate.BlockOrder
	// A task with a seat has a grant to claim, or a place to give up.
	if a.canStandInLine() && len(a.d.ticket.Seats) == 0 && a.Cost > 0 && a.paid == 0 && (g.ID.IsCircuit() || !a.Plan.Leased) {
		stamp, ok, wanted := g.Blocks.Take(a.Plan, a.Key, a.Cost, sent)
		if order = wanted; ok {
			a.note(Admitted)
			p := gate.NewPermit(ctx, g, store.Op{Plan: a.Plan, Key: a.Key, Cost: a.Cost, Stamp: stamp})
			p.FromBlock, p.StartBy = true, sent.Add(stamp.Margin/2)
			return p, nil
		}
	}

	op, reply, err := a.ask(ctx, order.Spare)
	if err == nil && reply.Verdict == store.Admitted {
		err = gate.CheckFresh(a.Plan, time.Since(sent))
	}
	if err != nil || reply.Verdict != store.Admitted {
		g.Blocks.Refused(order)
		if err != nil {
			return a.unchecked(ctx, op, err)
		}
		return nil, a.refuse(reply)
	}
	op.At, op.Delay, op.Cost = reply.Now, reply.Delay, a.Cost-a.paid
	g.Blocks.Admitted(order, op, reply.Spare, sent)

	p := gate.NewPermit(ctx, g, op)
	if a.Plan.Leased && (reply.Tripped || !g.ID.IsCircuit()) {
		p.KeepLease(gate.LeaseTerms{Since: sent, Job: true, FailOpen: a.FailOpen})
	}
	if reply.Spare == 0 && reply.Delay > 0 && !(clock.Wall{}).Nap(ctx, reply.Delay, nil) {
		p.End(store.Unstarted, "")
		return nil, BeforeStart(ctx.Err())
	}
	p.StartBy = sent.Add(op.Delay + op.Margin/2)
	a.note(Admitted)
	return p, nil
}

// ask puts the request to Redis.
func (a *admission) ask(ctx context.Context, spare int64) (store.Op, store.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, gate.Timeout)
	defer cancel()
	op := a.Op(store.Acquire)
	op.Margin = a.margin()
	if !a.canStandInLine() {
		op.Cost -= a.paid
		reply, err := a.Gate.Store.Do(ctx, op)
		return op, reply, err
	}

	queue, err := a.d.server.queue(ctx, a.d.task.Queue)
	if err != nil {
		return op, store.Reply{}, err
	}
	a.findSeat()
	a.job = a.seat.Op(store.Admit, queue, a.d.task.ID).Job
	op.Kind, op.Job, op.Since, op.Via, op.Spare = store.Admit, a.job, a.d.ticket.Arrival, a.via(), spare
	if op.Paid = a.paid; a.Drop {
		op.Kind = store.Try
	}
	reply, err := a.Gate.Store.Do(ctx, op)
	if err == nil {
		a.d.dealtWith(a.seat)
	}
	return op, reply, err
}

// margin returns how much longer than its window the permit counts.
func (a *admission) margin() time.Duration {
	margin, sliding := a.th.margin, false
	for _, l := range a.Plan.Limits {
		if l.Algorithm == store.Sliding {
			margin, sliding = min(margin, l.Window/10), true
		}
	}
	if !sliding {
		return 0
	}
	return margin.Truncate(time.Microsecond)
}

// findSeat works out where the task stands at this gate, and which gate woke it.
func (a *admission) findSeat() {
	seats := a.d.ticket.Seats
	a.seat = asynqcompat.Seat{Gate: a.Gate.ID, Key: a.Key, Cost: a.Cost}
	here := slices.IndexFunc(seats, func(s asynqcompat.Seat) bool { return s.Gate == a.Gate.ID && s.Key == a.Key && s.Cost == a.Cost })
	if len(seats) > 0 && here != 0 {
		a.from = &seats[0]
	}
	switch {
	case here >= 0:
		a.seat = seats[here]
	case a.Drop:
		a.seat.Route = store.PauseRoute
	case a.keepsBouncing():
		a.seat.Route = store.None // it may hold up the other gate, so its line must not rest
	default:
		a.seat.Route = a.via()
	}
}

func (a *admission) via() store.Token {
	if a.from == nil {
		return store.None
	}
	return store.Route(a.from.Gate, a.from.Key)
}

// unchecked deals with a failure of Redis.
func (a *admission) unchecked(ctx context.Context, op store.Op, err error) (*gate.Permit, error) {
	a.Gate.Abandon(op)
	if ctx.Err() != nil {
		return nil, BeforeStart(ctx.Err())
	}
	if a.FailOpen || len(a.Plan.Limits) == 0 {
		a.note(Unchecked)
		return gate.NewPermit(ctx, nil, store.Op{}), nil
	}
	r := a.th.unreachable(err)
	r.detail = sentence(a.Gate.String()) + ": " + r.detail
	// The script may have run, so the task keeps any seat that it may have.
	a.d.locked(func() { r.seats = slices.Clone(a.d.seats) })
	if a.job.Queue != "" && !slices.Contains(r.seats, a.seat) {
		r.seats = append(r.seats[:min(len(r.seats), 1)], a.seat)
	}
	r.arrival = cmp.Or(a.d.ticket.Arrival, a.th.gates.Store.Now().UnixMicro())
	return nil, a.turnAway(Unchecked, r)
}

func (a *admission) note(result Result) {
	if a.Gate != nil {
		a.Gate.Decided(a.Plan, a.Key, gate.Event{Result: gate.Result(result), Job: true, Waited: a.d.waited()})
	}
}
