package attempt

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/fault"
)

// keptRefusals bounds the memory of a handler that is refused call after call.
const keptRefusals = 32

// refusedCall is a call of the handler's that the upstream refused.
type refusedCall struct {
	id string
	// verdict gives the task's error. It may call Redis.
	verdict func() error
}

// Calling notes that the handler is making a call, and returns the function that
// takes the upstream's answer: the verdict on a refusal, or else nil. The latest
// refusal decides a task that fails. One that was known before the same call was
// made again is forgotten, since an SDK may retry by itself.
func (a *Attempt) Calling(id string) (answered func(verdict func() error)) {
	var earlier []*refusedCall
	a.locked(func() { earlier = slices.Clone(a.refused) })
	return func(verdict func() error) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.refused = slices.DeleteFunc(a.refused, func(c *refusedCall) bool { return c.id == id && slices.Contains(earlier, c) })
		if verdict != nil {
			a.refused = append(a.refused[max(len(a.refused)+1-keptRefusals, 0):], &refusedCall{id, sync.OnceValue(verdict)})
		}
	}
}

// upstreamVerdict returns the verdict on the latest refused call, or nil.
func (a *Attempt) upstreamVerdict() error {
	verdict := func() error { return nil }
	a.locked(func() {
		if n := len(a.refused); n > 0 {
			verdict = a.refused[n-1].verdict
		}
	})
	return verdict()
}

// blameUpstream returns a handler's error such that it matches the verdict on a
// refused call, which an SDK has most likely put in words of its own.
func (a *Attempt) blameUpstream(err error) error {
	if err == nil {
		var ignored bool
		if a.locked(func() { ignored, a.refused = len(a.refused) > 0, nil }); ignored {
			a.Gates.Log.Once(slog.LevelWarn, "jobthrottle: a handler returned nil though the upstream refused its call, so the task counts as done; return an error")
		}
		return nil
	}
	if isFinal(err) || IsReleased(err) {
		return err
	}
	switch verdict := a.upstreamVerdict(); {
	case verdict == nil:
		return err
	case isFinal(verdict):
		return fmt.Errorf("%w (%w)", verdict, err)
	default:
		return fault.Tag(err, verdict)
	}
}

// AtLimiter returns the innermost pass that the task holds at the limiter with a
// name or, with no name, through any limiter's middleware. It may be nil.
func (a *Attempt) AtLimiter(name string) *Pass {
	for _, p := range slices.Backward(a.Holding()) {
		if g := p.Request.Gate; !g.ID.IsCircuit() && (g.Name == name || name == "" && p.OfLayer.Load()) {
			return p
		}
	}
	return nil
}
