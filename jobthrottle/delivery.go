package jobthrottle

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/gate"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// delivery is what the gates, the handler and the server's wiring share during
// one attempt at a task.
type delivery struct {
	th *Throttler
	// server and task are nil unless the task came through a wired server.
	server *server
	task   *asynqcompat.Delivery
	bind   sync.Once
	ticket asynqcompat.Ticket // what the task brought

	failing atomic.Bool
	// layerEntered says that the next call to Admit is a middleware's.
	layerEntered atomic.Bool

	mu         sync.Mutex
	seats      []asynqcompat.Seat // those of the ticket whose gates have not seen the task yet
	permits    []*gate.Permit
	atGate     bool // a gate is deciding, or has refused
	onTimeout  []*func() error
	retryDelay *time.Duration
}

type deliveryKey struct{}

// deliveryOf returns the delivery in ctx, or nil.
func deliveryOf(ctx context.Context) *delivery {
	d, _ := ctx.Value(deliveryKey{}).(*delivery)
	if d == nil || d.server == nil {
		return d
	}
	// asynq adds the task's name to the context only after the wiring has made it.
	d.bind.Do(func() {
		queue, _ := asynq.GetQueueName(ctx)
		id, _ := asynq.GetTaskID(ctx)
		if d.task = d.server.conn.Delivery(queue, id); d.task != nil {
			d.ticket, d.seats = d.task.Ticket, slices.Clone(d.task.Ticket.Seats)
		}
	})
	if d.task == nil {
		return nil // the server has the wired Config, but not its connection
	}
	return d
}

func (d *delivery) locked(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

func (d *delivery) waited() time.Duration { return d.th.gates.Ago(d.ticket.Since) }

// NoteFailure notes that the task in ctx has failed, and returns how long ago that
// was first noted. The time is kept over releases, so middleware can bound how
// long it retries for free. A failure that spends a retry starts it again.
func NoteFailure(ctx context.Context) time.Duration {
	if d := deliveryOf(ctx); d != nil {
		d.failing.Store(true)
		return d.th.gates.Ago(d.ticket.Failed)
	}
	return 0
}

// nextTicket returns what the task takes with it when it is released.
func (d *delivery) nextTicket(r *release) asynqcompat.Ticket {
	ticket, now := d.ticket, d.th.gates.Store.Now().UnixMicro()
	ticket.Since, ticket.Arrival, ticket.Seats = cmp.Or(ticket.Since, now), 0, nil
	ticket.Releases++
	if d.failing.Load() {
		ticket.Failed = cmp.Or(ticket.Failed, now)
	}
	if r.from == d {
		ticket.Arrival, ticket.Seats = r.arrival, r.seats
	}
	if r.bounced {
		ticket.Bounces++
	}
	return ticket
}

// SetRetryDelay sets the delay, in place of the server's RetryDelayFunc, after
// which the task in ctx is retried if this attempt fails. The handler's error
// stays as it is. It has an effect only under [Throttler.NewServer].
func SetRetryDelay(ctx context.Context, delay time.Duration) {
	if d := deliveryOf(ctx); d != nil {
		delay = clampDelay(delay)
		d.locked(func() { d.retryDelay = &delay })
	}
}

// OnTimeout has f called if the task in ctx times out before stop is called.
// asynq does not wait for such a handler, so this is how middleware learns of it.
// Under [Throttler.NewServer], a [Release] from f replaces the failure, unless
// the task's Deadline has passed.
func OnTimeout(ctx context.Context, f func() error) (stop func()) {
	d := deliveryOf(ctx)
	if d == nil || d.task == nil {
		cancel := context.AfterFunc(ctx, func() {
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				_ = f() // a plain server has already counted the failure
			}
		})
		return func() { cancel() }
	}
	d.locked(func() { d.onTimeout = append(d.onTimeout, &f) })
	return func() {
		d.locked(func() { d.onTimeout = slices.DeleteFunc(d.onTimeout, func(g *func() error) bool { return g == &f }) })
	}
}

// timedOut returns the release that replaces a timeout, if any does.
func (d *delivery) timedOut() *release {
	var hooks []*func() error
	var atGate bool
	d.locked(func() { hooks, atGate = slices.Clone(d.onTimeout), d.atGate })

	var r *release
	if atGate { // the time went to the limiter, not to the job
		d.refund()
		r = d.th.unreachable(context.DeadlineExceeded)
	} else {
		for _, hook := range slices.Backward(hooks) {
			if from := asRelease((*hook)()); r == nil {
				r = from
			}
		}
	}
	if deadline := d.task.Deadline; !deadline.IsZero() && !time.Now().Before(deadline) {
		return nil
	}
	return r
}

// hold adds a permit to the task's.
func (d *delivery) hold(p *gate.Permit) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p.Gate != nil && !slices.Contains(d.permits, p) {
		// A handler may ask for one permit after another.
		d.permits = append(slices.DeleteFunc(d.permits, func(p *gate.Permit) bool { return p.Ended() && !p.Lost() }), p)
	}
}

// passed notes that the task is through a gate.
func (d *delivery) passed() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.atGate = false
	for _, held := range d.permits {
		held.RestampIfLate()
	}
}

// held returns the permit that the task holds, or has held, at a gate.
func (d *delivery) held(id store.GateID, key store.Token) *gate.Permit {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range slices.Backward(d.permits) {
		if p.Gate.ID == id && p.Op.Key == key {
			return p
		}
	}
	return nil
}

// holding returns the permits that the task has at a gate, and has not ended.
func (d *delivery) holding(id store.GateID) (held []*gate.Permit) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.permits {
		if p.Gate.ID == id && !p.Ended() {
			held = append(held, p)
		}
	}
	return held
}

// refund gives back the permits of the outer gates, since the job will not start.
func (d *delivery) refund() {
	var permits []*gate.Permit
	d.locked(func() { permits = slices.Clone(d.permits) })
	for _, p := range slices.Backward(permits) {
		p.End(store.Unstarted, "")
	}
}

// lostLease returns the permit whose lease was lost, if any was.
func (d *delivery) lostLease() *gate.Permit {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.permits {
		if p.Lost() {
			return p
		}
	}
	return nil
}

// dealtWith notes that a seat's gate has seen the task.
func (d *delivery) dealtWith(seat asynqcompat.Seat) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if i := slices.Index(d.seats, seat); i >= 0 {
		if d.seats = slices.Delete(d.seats, i, i+1); len(d.seats) == 0 {
			d.task.Settle()
		}
	}
}

// park has the server put the task back, in place of handling err as a failure.
func (d *delivery) park(r *release, err error) {
	ticket := d.nextTicket(r)
	var unseen []asynqcompat.Seat
	d.locked(func() { unseen = slices.Clone(d.seats) })
	d.server.leave(d.task, slices.DeleteFunc(unseen, func(s asynqcompat.Seat) bool { return slices.Contains(ticket.Seats, s) }))

	until := time.Now().Add(r.after)
	// A task that will have expired comes back then, and gives up its place.
	if deadline := d.task.Deadline; !deadline.IsZero() && deadline.Before(until) {
		until = deadline
	}
	d.task.Park(asynqcompat.Parking{Err: err.Error(), Reason: r.Error(), Until: until, Ticket: ticket})
}

// fail lets the server handle a real failure.
func (d *delivery) fail() {
	var retryAt time.Time
	d.locked(func() {
		if d.retryDelay != nil {
			retryAt = time.Now().Add(*d.retryDelay)
		}
	})
	d.task.Failing(retryAt)
}
