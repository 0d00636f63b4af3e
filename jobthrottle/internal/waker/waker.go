// Package waker grants free capacity to waiting jobs and wakes them. Every server
// has a waker, and any of them can do the work of all.
package waker

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/catalog"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/clock"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/gate"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

const (
	// patrolInterval bounds how long a worker takes to hear of what others did:
	// a new line, a freed slot, a live change, a paused queue.
	patrolInterval = 250 * time.Millisecond
	// visitGap lets the stirs of a busy gate share one visit.
	visitGap = 2 * time.Millisecond
)

// Waker works for one server. Once started, it has a goroutine for each gate
// where jobs wait, and looks at no other gate.
type Waker struct {
	catalog *catalog.Catalog
	gates   *gate.Set
	queues  *asynqcompat.Queues
	served
	finder finder
	review review

	routines sync.WaitGroup
	mu       sync.Mutex
	ctx      context.Context // nil until Start
	watches  map[store.GateID]chan struct{}
	rounds   int
}

// New returns the waker of a server with that Config.
func New(c *catalog.Catalog, queues *asynqcompat.Queues, cfg asynq.Config) *Waker {
	w := &Waker{catalog: c, gates: c.Gates, queues: queues, watches: map[store.GateID]chan struct{}{}}
	w.served.configure(cfg)
	w.finder = finder{Waker: w, offsets: make([]int64, len(w.names))}
	w.review.Waker = w
	return w
}

// Start runs the waker until stop is called or the gates are closed.
func (w *Waker) Start() (stop func()) {
	ctx, cancel := context.WithCancel(w.gates.Life)
	w.try(ctx, w.review.begin)
	deafen := w.gates.Listen(gate.Listener{Stirred: w.stir})
	w.mu.Lock()
	w.ctx = ctx
	w.spawn(func() {
		for w.try(ctx, w.Patrol); w.gates.Clock.Nap(ctx, patrolInterval, nil); {
			w.try(ctx, w.Patrol)
		}
	})
	w.mu.Unlock()

	return func() {
		deafen()
		w.mu.Lock()
		cancel()
		w.mu.Unlock()
		w.routines.Wait()
		w.retract()
	}
}

// retract runs as a worker stops. Waiting jobs may hold limits from this worker's
// DefineFunc, so it asks the other workers to work them out again.
func (w *Waker) retract() {
	for _, id := range w.Watched() {
		if def := w.catalog.DefinitionOf(id); def != nil && def.Dynamic() {
			def.Gate.Store.Send(def.RedefineOp())
		}
	}
}

// spawn runs f if the waker has started and not stopped. The caller holds w.mu.
func (w *Waker) spawn(f func()) {
	if w.ctx == nil || w.ctx.Err() != nil {
		return
	}
	w.routines.Add(1)
	if !w.gates.Go(func() { defer w.routines.Done(); f() }) {
		w.routines.Done()
	}
}

// try runs one step against Redis, and reports whether it worked. A step that
// fails is simply done again later.
func (w *Waker) try(life context.Context, step func(ctx context.Context) error) bool {
	if life.Err() != nil {
		return false
	}
	// A step is finished even if the server is stopping, so that no job is left
	// granted and not woken.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(life), gate.Timeout)
	defer cancel()
	err := step(ctx)
	if err != nil && life.Err() == nil {
		w.gates.Log.Sometimes(slog.LevelWarn, "jobthrottle: could not wake waiting jobs; they return by their own delays meanwhile", "error", err)
	}
	return err == nil
}

// stir has a gate visited now.
func (w *Waker) stir(id store.GateID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	clock.Signal(w.watchLocked(id))
}

func (w *Waker) stirAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, stirred := range w.watches {
		clock.Signal(stirred)
	}
}

// watch makes sure that a gate is being visited.
func (w *Waker) watch(id store.GateID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watchLocked(id)
}

func (w *Waker) watchLocked(id store.GateID) (stirred chan struct{}) {
	if stirred = w.watches[id]; stirred == nil {
		stirred = make(chan struct{}, 1)
		w.watches[id] = stirred
		ctx := w.ctx
		w.spawn(func() { w.attend(ctx, id, stirred) })
	}
	return stirred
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
	if len(w.watches[id]) > 0 {
		return false
	}
	delete(w.watches, id)
	return true
}

// attend visits a gate until nobody waits there.
func (w *Waker) attend(life context.Context, id store.GateID, stirred chan struct{}) {
	v := w.Visitor(id)
	for life.Err() == nil {
		select {
		case <-stirred:
		default:
		}
		var next time.Duration
		ok := w.try(life, func(ctx context.Context) (err error) {
			next, err = v.Visit(ctx)
			return err
		})
		switch {
		case !ok:
			w.gates.Clock.Nap(life, patrolInterval, nil)
		case next == Nobody:
			if w.unwatch(id) {
				return
			}
		case next > 0:
			if w.gates.Clock.Nap(life, visitGap, nil) && next > visitGap {
				w.gates.Clock.Nap(life, min(next, patrolInterval)-visitGap, stirred)
			}
		}
	}
}

// Patrol finds the gates where jobs wait, and does whichever slow chores are due.
func (w *Waker) Patrol(ctx context.Context) error {
	round := w.rounds
	w.rounds++
	var errs []error
	if round%20 == 0 {
		errs = append(errs, w.gates.RenewRealm(ctx), w.review.watchFleet(ctx))
	}
	errs = append(errs, w.compareDirectory(ctx), w.review.step(ctx))
	if round%4 == 0 || w.finder.urgent {
		errs = append(errs, w.finder.search(ctx))
	}
	return errors.Join(errs...)
}

// compareDirectory watches the gates in the directory, and adds those it lacks.
func (w *Waker) compareDirectory(ctx context.Context) error {
	listed, err := w.gates.Store.Waiting(ctx)
	if err != nil {
		return err
	}
	w.mu.Lock()
	unlisted := maps.Clone(w.watches)
	w.mu.Unlock()
	for _, id := range listed {
		delete(unlisted, id)
		w.watch(id)
	}
	for id := range unlisted {
		if err := w.gates.Store.Announce(ctx, id); err != nil {
			return err
		}
	}
	return nil
}
