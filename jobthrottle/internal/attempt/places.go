package attempt

import (
	"cmp"
	"slices"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// places is where a task stands in the gates' lines.
type places struct {
	arrival int64              // its place in every line, or 0 if it has never stood in one
	seats   []asynqcompat.Seat // where it may be in line, or hold a grant
	unmet   []asynqcompat.Seat // the seats of its ticket that this attempt has had no use for
}

func placesOf(t asynqcompat.Ticket) places {
	return places{arrival: t.Arrival, seats: slices.Clone(t.Seats), unmet: slices.Clone(t.Seats)}
}

// Arrival returns the task's place in every line, or 0.
func (a *Attempt) Arrival() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.arrival
}

// Needs notes that the task still needs these gates.
func (a *Attempt) Needs(seats []asynqcompat.Seat) {
	a.locked(func() {
		a.unmet = slices.DeleteFunc(a.unmet, func(old asynqcompat.Seat) bool { return slices.ContainsFunc(seats, old.SameNeed) })
	})
}

// Seated notes that the task may stand at a seat, and when it arrived if that is not known yet.
func (a *Attempt) Seated(seat asynqcompat.Seat, arrival int64) {
	a.locked(func() {
		if a.arrival = cmp.Or(a.arrival, arrival); !slices.Contains(a.seats, seat) {
			a.seats = append(a.seats, seat)
		}
	})
}

// Unseated notes that a gate has let the task through.
func (a *Attempt) Unseated(seat asynqcompat.Seat) {
	a.locked(func() { a.seats = slices.DeleteFunc(a.seats, func(s asynqcompat.Seat) bool { return s == seat }) })
}

// leave gives up every seat but those to keep, and with them any grant.
func (a *Attempt) leave(keep []asynqcompat.Seat) {
	var seats []asynqcompat.Seat
	a.locked(func() { seats, a.seats = a.seats, nil })
	realm, known := a.Gates.KnownRealm()
	for _, seat := range seats {
		if known && !slices.Contains(keep, seat) { // otherwise the grant lapses, and a sweep clears the line
			a.Gates.Gate(seat.Gate).Store.Send(seat.Op(store.Leave, store.QueueIn(realm, a.Task.Queue), a.Task.ID))
		}
	}
}

// reportMove tells the host if the task waited for a gate that it no longer
// has. One that was turned away may not have come to its later gates, so then
// only the gate that it waited at counts.
func (a *Attempt) reportMove(turnedAway bool) {
	var unmet []asynqcompat.Seat
	a.locked(func() { unmet = slices.Clone(a.unmet) })
	if len(unmet) > 0 && a.Moved != nil && (!turnedAway || unmet[0] == a.Ticket.Seats[0]) {
		a.Moved(a.Task, unmet[0])
	}
}
