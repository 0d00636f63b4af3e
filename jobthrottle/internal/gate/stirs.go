package gate

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/clock"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// stirGap lets the stirs of busy gates share one write.
const stirGap = 100 * time.Millisecond

// stirs are the gates of which other processes have yet to be told.
type stirs struct {
	mu    sync.Mutex
	gates map[store.GateID]struct{}
	wake  chan struct{}
}

// Stir says that a job waiting at the gate may now be able to go. This process
// hears of it at once, and the others when they next look.
func (s *Set) Stir(id store.GateID) {
	for _, l := range s.listening() {
		if l.Stirred != nil {
			l.Stirred(id)
		}
	}
	s.stirs.mu.Lock()
	s.stirs.gates[id] = struct{}{}
	s.stirs.mu.Unlock()
	clock.Signal(s.stirs.wake)
}

// spreadStirs runs until Close.
func (s *Set) spreadStirs() {
	for s.Clock.Nap(s.Life, store.Forever, s.stirs.wake) {
		s.FlushStirs()
		s.Clock.Nap(s.Life, stirGap, nil)
	}
}

// FlushStirs writes the stirs to Redis. One that is lost is made good by the
// visits that workers pay to each gate in turn.
func (s *Set) FlushStirs() {
	s.stirs.mu.Lock()
	gates := slices.Collect(maps.Keys(s.stirs.gates))
	clear(s.stirs.gates)
	s.stirs.mu.Unlock()
	if len(gates) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	if err := errors.Join(s.Store.Announce(ctx, gates...), s.Store.Stir(ctx, gates)); err != nil {
		s.Log.Sometimes(slog.LevelWarn, "jobthrottle: could not tell other workers that jobs may go; they will find out later", "error", err)
	}
}
