package jobthrottle

import (
	"context"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/gate"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// Outcome is how the work under a [Permit] ended.
type Outcome int

const (
	// Success clears a circuit's count of failures, and closes it after a probe.
	Success Outcome = iota
	// Failure counts toward opening a circuit, and reopens it after a probe.
	Failure
	// Neither tells a circuit nothing.
	Neither
	// NotStarted is Neither that also gives back the rate permits.
	NotStarted
)

// Permit is leave to do one piece of work. Its methods are safe for concurrent use.
type Permit struct{ held *gate.Permit }

func newPermit(held *gate.Permit) *Permit {
	if held == nil {
		return nil
	}
	return &Permit{held}
}

// Context returns the context for the work. It is the one that the permit was
// asked for with, and also ends, with the cause [ErrLeaseLost], if the permit's
// lease is lost. Do not use it after Done.
func (p *Permit) Context() context.Context { return p.held.Context() }

// Done ends the permit: it frees its concurrency slots and tells its circuit the
// outcome. Only the first call counts, and a nil Permit does nothing. If Redis
// cannot be told, the slots are freed when their lease ends.
func (p *Permit) Done(outcome Outcome) { p.end(outcome, "") }

// Fail is Done([Failure]) with the cause, which an open circuit then shows.
func (p *Permit) Fail(cause error) {
	text := ""
	if cause != nil {
		text = cause.Error()
	}
	p.end(Failure, text)
}

func (p *Permit) end(outcome Outcome, cause string) {
	if p == nil {
		return
	}
	stored := store.Neither
	switch outcome {
	case Success:
		stored = store.Success
	case Failure:
		stored = store.Failure
	case NotStarted:
		stored = store.Unstarted
	case Neither:
	}
	p.held.End(stored, cause)
}
