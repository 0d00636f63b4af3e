package admit

import (
	"slices"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/call"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// seatsBytes keeps a ticket within the 4,096 bytes in which scripts look for it.
// A gate that does not fit is asked only when the job is delivered.
const seatsBytes = 3800

// canWait reports whether the task can stand in a need's line.
func (a *admission) canWait(n need) bool {
	return a.Task != nil && a.Gates == a.gates && n.Gate.Set == a.gates && n.ReleaseAfter == 0
}

// waitsFor reports whether a need is one that the task waits for until its turn comes.
func (a *admission) waitsFor(n need) bool { return a.canWait(n) && !n.Drop }

// findSeats works out where the task would wait at each gate that it has passed
// or is about to ask, and returns the needs of the latter.
func (a *admission) findSeats(requests []call.Request) []need {
	held := a.Holding()
	a.needs = make([]need, 0, len(held)+len(requests))
	add := func(r *call.Request) {
		a.needs = append(a.needs, need{r, asynqcompat.Seat{Gate: r.Gate.ID, Key: r.Key, Cost: r.Cost, Route: store.None}})
	}
	for _, p := range held {
		add(p.Request)
	}
	for i := range requests {
		// What refuses a job that has run before may be its own earlier slot or permit.
		requests[i].Drop = requests[i].Drop && !a.Again()
		add(&requests[i])
	}
	if a.Task != nil {
		a.route()
	}
	return a.needs[len(held):]
}

// route gives the task's seats their routes. Jobs that need the same limiters
// and keys share a route, so at each limiter they have a line of their own, which
// can wait for the others without holding anybody up.
func (a *admission) route() {
	seats, limiters := make([]asynqcompat.Seat, len(a.needs)), []string(nil)
	remembered := true // the ticket may know more gates, which other middleware stands before
	for i, n := range a.needs {
		if seats[i] = n.seat; a.waitsFor(n) {
			remembered = remembered && slices.ContainsFunc(a.Ticket.Seats, n.seat.SameNeed)
			if !n.Gate.ID.IsCircuit() && !slices.ContainsFunc(a.needs[:i], func(o need) bool { return o.Gate == n.Gate }) {
				limiters = append(limiters, string(n.Gate.ID)+" "+string(n.Key))
			}
		}
	}
	a.Needs(seats)
	for i := range a.needs {
		n := &a.needs[i]
		old := slices.IndexFunc(a.Ticket.Seats, n.seat.SameNeed)
		switch {
		case n.Drop:
			n.seat.Route = store.PauseRoute
		case remembered && old >= 0 && a.Ticket.Seats[old].Route != store.PauseRoute:
			n.seat.Route = a.Ticket.Seats[old].Route
		case len(limiters) > 1 && !n.Gate.ID.IsCircuit():
			n.seat.Route = store.Route(a.Task.Queue, limiters)
		}
	}
}

// seatsFrom returns the seats for the ticket of a task that a need holds up:
// that need's, and then one for each of its other gates.
func (a *admission) seatsFrom(first need) []asynqcompat.Seat {
	if !a.canWait(first) {
		return nil
	}
	seats, size := []asynqcompat.Seat{first.seat}, first.seat.Size()
	for _, n := range a.needs {
		listed := slices.ContainsFunc(seats, func(s asynqcompat.Seat) bool { return s.Gate == n.seat.Gate })
		if !listed && !first.Drop && a.waitsFor(n) && size+n.seat.Size() <= seatsBytes {
			seats, size = append(seats, n.seat), size+n.seat.Size()
		}
	}
	return seats
}
