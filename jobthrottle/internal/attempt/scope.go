package attempt

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/hibiken/asynq"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/fault"
)

// Scope is the part of an attempt that runs inside one of our handlers. A
// refusal further in is acted on only when it comes back to the Scope, since the
// code in between may be a handler that carries on under the Scope's permits.
type Scope struct {
	*Attempt
	first int // the number of its first pass
}

// Within runs one of our handlers in the attempt at a task. Under a server that is
// not wired, the outermost begins the attempt, and carries out its release.
func (h *Host) Within(ctx context.Context, task *asynq.Task, handler func(context.Context, Scope) error) error {
	if a := Of(ctx); a != nil {
		return a.run(ctx, handler)
	}
	a := h.onPlainServer(ctx, task)
	err := a.run(With(ctx, a), handler)
	if r := AsRelease(err); r != nil {
		return a.releaseByCopy(ctx, task, r, err)
	}
	return err
}

func (a *Attempt) run(ctx context.Context, handler func(context.Context, Scope) error) error {
	s, panicked := Scope{Attempt: a}, true
	a.locked(func() { s.first = a.taken })
	defer func() {
		if panicked && a.TurnedAway() {
			s.refund()
		}
	}()
	err := handler(ctx, s)
	panicked = false
	return s.Returned(ctx, err)
}

// refund gives back the Scope's permits that no handler has started under.
func (s Scope) refund() {
	var unused []*Pass
	s.locked(func() {
		unused = slices.DeleteFunc(slices.Clone(s.passes), func(p *Pass) bool { return p.used || p.number < s.first })
	})
	for _, p := range slices.Backward(unused) {
		p.Refund()
	}
}

// Returned takes what the code inside the Scope returned, and gives what the
// layers around it should see: the same, but matching the verdict again if that was
// lost on the way. If the handler did not start, it gives the permits back.
func (s Scope) Returned(ctx context.Context, err error) error {
	a := s.Attempt
	err = a.blameUpstream(err)
	a.mu.Lock()
	verdict := a.verdict
	switch {
	case err == nil:
		a.verdict = nil
	case isFinal(err):
	case verdict != nil && !errors.Is(err, verdict) && !IsReleased(err):
		err = fault.Tag(err, verdict)
	}
	started := err == nil || a.phase != AtGates && !errors.Is(err, fault.ErrNotStarted)
	if started {
		a.handlerStarted()
		err = a.blameLostLease(ctx, err)
	}
	if r := AsRelease(err); r != nil {
		a.verdict = r
	}
	a.mu.Unlock()

	if !started {
		s.refund()
	} else if err == nil {
		a.noteSwallowed(verdict)
	}
	return err
}

func (a *Attempt) noteSwallowed(verdict error) {
	if IsReleased(verdict) {
		a.Gates.Log.Once(slog.LevelWarn, "jobthrottle: middleware swallowed a release by returning nil, so the task counts as done; return the error", "release", verdict)
	}
}
