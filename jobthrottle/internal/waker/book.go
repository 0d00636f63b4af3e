package waker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// booking is a job that one gate has granted, and that has other gates too.
type booking struct {
	store.Wake
	ticket asynqcompat.Ticket

	granted []store.Op // the job at each gate that holds it a grant
	gates   []store.GateID
	refused bool
	wait    time.Duration // the longest at a gate that refused it
	queued  bool          // at such a gate, its line has yet to have its turn
	barred  bool          // a circuit refused it
}

// book asks the jobs' other gates, and returns the jobs that all of them have
// room for. The rest are left in the lines of the gates that have none, and yield
// their grants. docs/line.md gives the rule.
func (v *Visitor) book(ctx context.Context, jobs []*booking) (ready []store.Wake, err error) {
	var gates []store.GateID
	for _, job := range jobs {
		for _, seat := range job.ticket.Seats {
			gates = append(gates, seat.Gate)
		}
	}
	// Circuits go first: a job that one bars needs no place at its limiters.
	slices.SortFunc(gates, func(a, b store.GateID) int {
		return cmp.Or(cmp.Compare(rankOf(a), rankOf(b)), cmp.Compare(a, b))
	})
	gates = slices.Compact(gates)
	for _, id := range gates {
		if err := v.bookAt(ctx, id, jobs); err != nil {
			return nil, err
		}
	}
	for _, id := range gates {
		if err := v.yieldAt(ctx, id, jobs); err != nil {
			return nil, err
		}
	}
	for _, job := range jobs {
		if !job.refused {
			ready = append(ready, job.Wake)
		}
	}
	return ready, nil
}

func rankOf(id store.GateID) int {
	if id.IsCircuit() {
		return 0
	}
	return 1
}

// bookAt asks one gate for the jobs that have a seat there.
func (v *Visitor) bookAt(ctx context.Context, id store.GateID, jobs []*booking) error {
	var ops []store.Op
	var asking []*booking
	for _, job := range jobs {
		i := slices.IndexFunc(job.ticket.Seats, func(s asynqcompat.Seat) bool { return s.Gate == id })
		if i < 0 {
			continue
		}
		seat := job.ticket.Seats[i]
		op := seat.Op(store.Book, job.Queue, job.Task.Text())
		op.Plan, op.Since, op.Last = v.catalog.PlanOf(ctx, id, seat.Key), job.ticket.Arrival, job.Last
		switch {
		case op.Plan == nil: // this worker cannot tell, so the job asks for itself when it comes
		case id == v.gate.ID && (job.barred || job.Earlier == 0 && len(job.ticket.Seats) == 2):
			// It holds this grant. With more gates, another's visitor may have yielded it.
			job.holds(id, op)
		case !job.barred:
			ops, asking = append(ops, op), append(asking, job)
		}
	}
	replies, err := v.gates.Gate(id).Store.DoAll(ctx, ops)
	for i, reply := range replies {
		if job := asking[i]; reply.Granted {
			job.holds(id, ops[i])
		} else if reply.Verdict != store.Admitted {
			job.refused, job.wait = true, max(job.wait, reply.ETA)
			job.queued, job.barred = job.queued || !reply.Turn, job.barred || id.IsCircuit()
		}
	}
	return err
}

func (b *booking) hasRoute() bool {
	return slices.ContainsFunc(b.ticket.Seats, func(s asynqcompat.Seat) bool { return s.Route != store.None })
}

func (b *booking) holds(id store.GateID, op store.Op) {
	b.gates, b.granted = append(b.gates, id), append(b.granted, op)
}

// yieldAt tells one gate of the jobs that it has granted and another has refused.
func (v *Visitor) yieldAt(ctx context.Context, id store.GateID, jobs []*booking) error {
	var ops []store.Op
	for _, job := range jobs {
		if i := slices.Index(job.gates, id); i >= 0 && job.refused {
			op := job.granted[i]
			if op.Kind, op.Span, op.Turn = store.Yield, job.wait, !job.queued; job.barred {
				op.Kind = store.Leave
			}
			ops = append(ops, op)
		}
	}
	_, err := v.gates.Gate(id).Store.DoAll(ctx, ops)
	return err
}
