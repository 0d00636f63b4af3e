package gate

import (
	"log/slog"
	"slices"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// CircuitEvent is a change of a circuit's state for one key.
type CircuitEvent struct{ Name, Key, State, Cause string }

// HearsChanges reports whether this process is one to be told when the circuit
// changes. An operator's command is not: it leaves that to a worker.
func (g *Gate) HearsChanges() bool {
	return g.Circuit.Load() != nil || slices.ContainsFunc(g.Set.listening(), func(l *Listener) bool { return l.Circuit != nil })
}

// switched logs a change, and tells the listeners after the changes before it.
// They run apart from the gate's calls to Redis, so that they can make their own.
func (s *Set) switched(id store.GateID, change store.Switched) {
	e := CircuitEvent{Name: id.Name(), Key: change.Key.Text(), State: change.State, Cause: change.Cause.Text()}
	level := slog.LevelInfo
	if e.State == "open" {
		level = slog.LevelWarn
	}
	s.Log.Always(level, "jobthrottle: a circuit changed its state", "circuit", e.Name, "key", e.Key, "state", e.State, "cause", e.Cause)

	listeners, told := s.listening(), make(chan struct{})
	earlier := s.lastSwitch.Swap(&told)
	tell := func() {
		defer close(told)
		if earlier != nil {
			<-*earlier
		}
		for _, l := range listeners {
			if l.Circuit != nil {
				s.tell(func() { l.Circuit(e) })
			}
		}
	}
	if !s.Go(tell) {
		tell()
	}
}
