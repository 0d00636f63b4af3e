package waker

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/clock"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// How many patrols pass between two runs of each slow chore.
const (
	finderRounds    = 4
	directoryRounds = 20
	realmRounds     = 60
	// With over fewGates, only every second patrol visits one in turn.
	fewGates = 4
)

// patrol is where a waker has got to in its rounds.
type patrol struct {
	rounds int
	cursor int64          // into the stirs
	inTurn []store.GateID // the gates that have yet to have their turn
}

// Patrol hears what other processes have done, and does whichever slow chores are due.
func (w *Waker) Patrol(ctx context.Context) error {
	round := w.patrol.rounds
	w.patrol.rounds++
	var errs []error
	if round%realmRounds == 0 {
		errs = append(errs, w.gates.RenewRealm(ctx))
	}
	if round%directoryRounds == 0 {
		errs = append(errs, w.compareDirectory(ctx), w.review.watchFleet(ctx))
	}
	errs = append(errs, w.hearStirs(ctx), w.review.step(ctx))
	if round%finderRounds == 0 || w.finder.urgent {
		errs = append(errs, w.finder.search(ctx))
	}
	w.visitInTurn(round)
	return errors.Join(errs...)
}

func (w *Waker) hearStirs(ctx context.Context) (err error) {
	var stirred []store.GateID
	stirred, w.patrol.cursor, err = w.gates.Store.Stirs(ctx, w.patrol.cursor)
	for _, id := range stirred {
		w.stir(id)
	}
	return err
}

// visitInTurn has one gate visited though nothing is known to have changed there.
// That finds deleted jobs, and whatever a dead or an older process did not announce,
// at a cost that does not grow with the number of gates.
func (w *Waker) visitInTurn(round int) {
	p := &w.patrol
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.watches) > fewGates && round%2 == 1 {
		return
	}
	if len(p.inTurn) == 0 {
		p.inTurn = slices.Collect(maps.Keys(w.watches))
	}
	for len(p.inTurn) > 0 {
		watch := w.watches[p.inTurn[0]]
		if p.inTurn = p.inTurn[1:]; watch != nil {
			clock.Signal(watch.stirred)
			return
		}
	}
}

// compareDirectory watches the gates in the directory, and adds those it lacks.
func (w *Waker) compareDirectory(ctx context.Context) error {
	listed, err := w.gates.Store.Waiting(ctx)
	if err != nil {
		return err
	}
	w.mu.Lock()
	unlisted := maps.Clone(w.watches)
	for _, id := range listed {
		delete(unlisted, id)
		w.watchLocked(id)
	}
	w.mu.Unlock()
	if len(unlisted) == 0 {
		return nil
	}
	return w.gates.Store.Announce(ctx, slices.Collect(maps.Keys(unlisted))...)
}
