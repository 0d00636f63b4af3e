package waker

import (
	"context"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// A finder reads sampledTasks at a time, of at most sampledGates, until it finds
// one that is lost. Then it reads foundPage at a time.
const (
	sampledTasks = 8
	sampledGates = 2
	foundPage    = 200
)

// finder wakes the parked jobs that no line knows of, as after Redis lost the
// limiters' keys. They would otherwise sleep out their whole delays.
type finder struct {
	*Waker
	urgent  bool // this pass over the queue has found some
	queue   int
	offsets []int64
}

// search reads one page of a queue's retry set or, while urgent, as many as fit
// between two patrols.
func (f *finder) search(ctx context.Context) error {
	for until := f.gates.Clock.Now().Add(patrolInterval); ; {
		if err := f.page(ctx); err != nil || !f.urgent || f.gates.Since(until) >= 0 {
			return err
		}
	}
}

func (f *finder) page(ctx context.Context) error {
	name, offset := f.names[f.queue], &f.offsets[f.queue]
	size := int64(sampledTasks)
	if f.urgent {
		size = foundPage
	}
	waiters, more, err := f.queues.Waiters(ctx, name, *offset, size)
	if err != nil {
		return err
	}
	// A job that Redis would only refuse again is best left to its own delay.
	if f.gates.Health.FailedLately() {
		f.urgent = false
		return nil
	}
	if n := withinGates(waiters, sampledGates); !f.urgent && n < len(waiters) {
		waiters, size, more = waiters[:n], int64(n), true
	}
	lost, err := f.lostAmong(ctx, name, waiters)
	if err != nil {
		return err
	}
	if len(lost) > 0 {
		if _, _, err := f.queues.Wake(ctx, asynqcompat.ToBack, name, lost); err != nil {
			return err
		}
	}
	switch {
	case len(lost) > 0 && !f.urgent:
		f.urgent, *offset = true, 0 // the earliest are due first
	case more:
		*offset += size - int64(len(lost))
	default:
		f.urgent, *offset = false, 0
	}
	if !f.urgent {
		f.queue = (f.queue + 1) % len(f.names)
	}
	return nil
}

// withinGates returns how many of the first waiters stand at n gates or fewer.
func withinGates(waiters []asynqcompat.Waiter, n int) int {
	gates := map[store.GateID]bool{}
	for i, w := range waiters {
		if gates[w.Ticket.Seats[0].Gate] = true; len(gates) > n {
			return i
		}
	}
	return len(waiters)
}

// lostAmong returns the waiters that none of their gates knows. It asks each
// one's first gate, then the second of those still missing, and so on.
func (f *finder) lostAmong(ctx context.Context, name string, waiters []asynqcompat.Waiter) (lost []string, err error) {
	if len(waiters) == 0 {
		return nil, nil
	}
	realm, err := f.gates.Realm(ctx)
	if err != nil {
		return nil, err
	}
	found := map[string]bool{}
	for nth, asked := 0, true; asked; nth++ {
		byGate := map[store.GateID][]store.Op{}
		for _, w := range waiters {
			if seats := w.Ticket.Seats; !found[w.ID] && nth < len(seats) {
				byGate[seats[nth].Gate] = append(byGate[seats[nth].Gate], seats[nth].Op(store.Locate, store.QueueIn(realm, name), w.ID))
			}
		}
		asked = len(byGate) > 0
		for id, ops := range byGate {
			replies, err := f.gates.Gate(id).Store.DoAll(ctx, ops)
			if err != nil {
				return nil, err
			}
			for i, reply := range replies {
				if reply.Granted || reply.Place > 0 {
					found[ops[i].Task.Text()] = true
					f.watch(id) // its worker may have died before it could announce the line
				}
			}
		}
	}
	for _, w := range waiters {
		joining := w.Ticket.Releases == 0 && f.gates.Ago(w.Ticket.Since) < asynqcompat.JoinTime // its producer is still at work
		if !found[w.ID] && !joining {
			lost = append(lost, w.ID)
		}
	}
	return lost, nil
}
