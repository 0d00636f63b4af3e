package waker

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/clock"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

const (
	// visitGap lets the stirs of a busy gate share one visit.
	visitGap = 2 * time.Millisecond
	// A gate counts a queue as served for a second after a visit. So each worker
	// visits earlyVisit before a permit is due, and all queues are then known.
	earlyVisit = 500 * time.Millisecond
)

// watch is a gate where jobs wait.
type watch struct {
	stirred  chan struct{}
	unserved atomic.Bool // a line there waits only for a free worker
}

// stir has a gate visited now.
func (w *Waker) stir(id store.GateID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	clock.Signal(w.watchLocked(id).stirred)
}

// stirUnserved has the gates visited where a line waits for a free worker.
func (w *Waker) stirUnserved() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, watch := range w.watches {
		if watch.unserved.Load() {
			clock.Signal(watch.stirred)
		}
	}
}

// watch makes sure that a gate is being visited.
func (w *Waker) watch(id store.GateID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watchLocked(id)
}

func (w *Waker) watchLocked(id store.GateID) *watch {
	if w.watches[id] == nil {
		ctx, added := w.ctx, &watch{stirred: make(chan struct{}, 1)}
		w.watches[id] = added
		w.spawn(func() { w.attend(ctx, id, added) })
	}
	return w.watches[id]
}

// Watched returns the gates at which the waker knows that jobs wait.
func (w *Waker) Watched() []store.GateID {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(maps.Keys(w.watches))
}

// unwatch reports false if the gate was stirred since it was found empty.
func (w *Waker) unwatch(id store.GateID) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.watches[id].stirred) > 0 {
		return false
	}
	delete(w.watches, id)
	return true
}

// attend visits a gate whenever something is due or stirred, until nobody waits there.
func (w *Waker) attend(life context.Context, id store.GateID, watch *watch) {
	v := w.Visitor(id)
	for life.Err() == nil {
		select {
		case <-watch.stirred:
		default:
		}
		var next time.Duration
		ok := w.try(life, func(ctx context.Context) (err error) {
			next, err = v.Visit(ctx)
			return err
		})
		watch.unserved.Store(v.unserved)
		switch {
		case !ok:
			w.gates.Clock.Nap(life, patrolInterval, nil)
		case next == Nobody:
			if w.unwatch(id) {
				return
			}
		case next > 0:
			w.rest(life, next, v, watch)
		}
	}
}

func (w *Waker) rest(life context.Context, next time.Duration, v *Visitor, watch *watch) {
	if next > 2*earlyVisit {
		next -= earlyVisit
	}
	if v.unserved { // its queue may be unpaused, which stirs nothing
		next = min(next, patrolInterval)
	}
	// Where slots change hands within moments, even that gap would idle them.
	gap := visitGap
	if typical := v.gate.Turnover.Typical(); typical > 0 {
		gap = min(gap, typical/50)
	}
	began := w.gates.Clock.Now()
	w.gates.Clock.Nap(life, next, watch.stirred)
	w.gates.Clock.Nap(life, gap-w.gates.Since(began), nil)
}
