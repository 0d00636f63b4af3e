package jobthrottle

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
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

// waker grants free capacity to waiting jobs and wakes them, for as long as its
// server runs. Every worker has one, and any of them can do the work of all. It
// has a goroutine for each gate where jobs wait, and looks at no other gate.
type waker struct {
	*server
	ctx      context.Context
	routines sync.WaitGroup

	mu       sync.Mutex
	watches  map[store.GateID]chan struct{}
	paused   []bool // of each of the server's queues
	pausedAt time.Time
}

func (s *server) startWaker() (stop func()) {
	t := s.th
	ctx, cancel := context.WithCancel(t.gates.Life)
	w := &waker{server: s, ctx: ctx, watches: map[store.GateID]chan struct{}{}}
	s.waker.Store(w)
	deafen := t.gates.Listen(gate.Listener{Stirred: w.stir})
	w.mu.Lock()
	w.spawn(w.patrol)
	w.mu.Unlock()

	return func() {
		w.mu.Lock()
		cancel()
		w.mu.Unlock()
		w.routines.Wait()
		w.retract()
		deafen()
	}
}

// retract has lines look again where this worker's function may have given their
// limits. Its successors may answer otherwise, and a sweep cannot ask them.
func (w *waker) retract() {
	w.mu.Lock()
	watched := slices.Collect(maps.Keys(w.watches))
	w.mu.Unlock()
	for _, id := range watched {
		if def := w.th.definitionOf(id); def != nil && def.Dynamic() {
			def.Gate.Store.Send(def.RedefineOp())
		}
	}
}

// spawn runs f until the server or the Throttler stops. The caller holds w.mu.
func (w *waker) spawn(f func()) {
	if w.ctx.Err() != nil {
		return
	}
	w.routines.Add(1)
	if !w.th.gates.Go(func() { defer w.routines.Done(); f() }) {
		w.routines.Done()
	}
}

// stir has a gate visited now.
func (w *waker) stir(id store.GateID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	clock.Signal(w.watchLocked(id))
}

func (w *waker) stirAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, stirred := range w.watches {
		clock.Signal(stirred)
	}
}

// watch makes sure that a gate is being visited.
func (w *waker) watch(id store.GateID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watchLocked(id)
}

func (w *waker) watchLocked(id store.GateID) (stirred chan struct{}) {
	if stirred = w.watches[id]; stirred == nil {
		stirred = make(chan struct{}, 1)
		w.watches[id] = stirred
		w.spawn(func() { w.attend(w.th.gates.Gate(id).Store, stirred) })
	}
	return stirred
}

// unwatch reports false if the gate was stirred since it was found empty.
func (w *waker) unwatch(id store.GateID) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.watches[id]) > 0 {
		return false
	}
	delete(w.watches, id)
	return true
}

// try runs one step against Redis, and reports whether it worked. A step that
// fails is simply done again later.
func (w *waker) try(step func(ctx context.Context) error) bool {
	// A step is finished even if the server is stopping, so that no job is left
	// granted and not woken.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), gate.Timeout)
	defer cancel()
	if w.ctx.Err() != nil {
		return false
	}
	err := step(ctx)
	if err != nil && w.ctx.Err() == nil {
		w.th.gates.Log.Sometimes(slog.LevelWarn, "jobthrottle: could not wake waiting jobs; they return by their own delays meanwhile", "error", err)
	}
	return err == nil
}

// attend visits a gate until nobody waits there.
func (w *waker) attend(g *store.Gate, stirred chan struct{}) {
	granter, sweep := g.Granter(w.slots), newSweep(w.server, g)
	var visit store.Visit
	var returned []store.Wake
	for w.ctx.Err() == nil {
		select {
		case <-stirred:
		default:
		}
		ok := w.try(func(ctx context.Context) error {
			realm, err := w.currentRealm(ctx)
			if err != nil {
				return err
			}
			// Wakes that failed are tried again first, sooner than their grants lapse.
			if len(visit.Wakes) == 0 {
				if visit, err = granter.Visit(ctx, realm, w.served(ctx, realm), returned); err != nil {
					return err
				}
			}
			if visit.Empty {
				return w.th.gates.Store.Withdraw(ctx, g.ID())
			}
			if returned, err = w.deliver(ctx, visit.Wakes, sweep); err != nil {
				return err
			}
			visit.Wakes = nil
			return sweep.step(ctx, realm)
		})
		switch {
		case !ok:
			(clock.Wall{}).Nap(w.ctx, patrolInterval, nil)
		case visit.Empty:
			if returned = nil; w.unwatch(g.ID()) {
				return
			}
		case visit.Next > 0 && len(returned) == 0 && !sweep.urgent:
			if (clock.Wall{}).Nap(w.ctx, visitGap, nil) && visit.Next > visitGap {
				(clock.Wall{}).Nap(w.ctx, min(visit.Next, patrolInterval)-visitGap, stirred)
			}
		}
	}
}

// deliver wakes the jobs that were granted, and returns the grants of those
// that will not come for them.
func (w *waker) deliver(ctx context.Context, wakes []store.Wake, sweep *sweep) (returned []store.Wake, err error) {
	type errand struct {
		queue store.Queue
		move  asynqcompat.Move
	}
	errands := map[errand][]store.Wake{}
	for _, wake := range wakes {
		e := errand{wake.Queue, asynqcompat.ToFront}
		if wake.Held() {
			e.move = asynqcompat.Look
		}
		errands[e] = append(errands[e], wake)
	}
	for e, wakes := range errands {
		ids := make([]string, len(wakes))
		for i, wake := range wakes {
			ids[i] = wake.Task.Text()
		}
		states, paused, err := w.th.queues.Wake(ctx, e.move, e.queue.Name(), ids)
		if err != nil {
			return nil, err
		}
		if paused {
			w.mu.Lock()
			w.pausedAt = time.Time{}
			w.mu.Unlock()
		}
		for i, state := range states {
			if paused || !willCome(state, wakes[i]) {
				returned = append(returned, wakes[i])
			}
			sweep.urgent = sweep.urgent || state == asynqcompat.Gone
		}
	}
	return returned, nil
}

// willCome reports whether a job that was found in a state will soon claim its
// grant. One that will not keeps its place all the same, in its ticket.
func willCome(state asynqcompat.State, wake store.Wake) bool {
	if wake.Held() {
		return state != asynqcompat.Gone
	}
	switch state {
	case asynqcompat.Parked:
		return wake.Earlier < 2 // a wake was lost; but if it keeps parking, it waits elsewhere
	case asynqcompat.Pending:
		return wake.Earlier > 0 // at the front, where it was put; otherwise it may be far back
	case asynqcompat.Active:
		return wake.Earlier == 0 // being put back; but if it still is, its worker has died
	default:
		return false
	}
}

// served describes the server's queues to a gate.
func (w *waker) served(ctx context.Context, realm store.Token) []store.Served {
	now := time.Now()
	w.mu.Lock()
	paused, stale := w.paused, now.Sub(w.pausedAt) > patrolInterval
	if stale {
		w.pausedAt = now
	}
	w.mu.Unlock()
	if stale || paused == nil {
		paused, _ = w.th.queues.Paused(ctx, w.names) // waking a job finds out too
		w.mu.Lock()
		w.paused = paused
		w.mu.Unlock()
	}
	served := make([]store.Served, len(w.names))
	for i, name := range w.names {
		q := w.queues[name]
		served[i] = store.Served{Queue: store.QueueIn(realm, name), Rank: q.rank, Weight: q.weight, State: store.QueueBusy}
		if paused[i] {
			served[i].State = store.QueuePaused
		} else if w.isPolled(q, now) {
			served[i].State = store.QueuePolled
		}
	}
	return served
}

// patrol finds the gates where jobs wait, and does the waker's slow chores.
func (w *waker) patrol() {
	finder := newFinder(w)
	for round := 0; ; round++ {
		if round%20 == 0 {
			w.try(func(ctx context.Context) error {
				_, err := w.renewRealm(ctx)
				return err
			})
		}
		w.try(w.compareDirectory)
		if round%4 == 0 || finder.urgent {
			w.try(finder.search)
		}
		if !(clock.Wall{}).Nap(w.ctx, patrolInterval, nil) {
			return
		}
	}
}

// compareDirectory watches the gates in the directory, and adds those it lacks.
func (w *waker) compareDirectory(ctx context.Context) error {
	listed, err := w.th.gates.Store.Waiting(ctx)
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
		if err := w.th.gates.Store.Announce(ctx, id); err != nil {
			return err
		}
	}
	return nil
}
