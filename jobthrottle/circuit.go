package jobthrottle

import (
	"context"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/call"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/catalog"
)

// Circuit stops jobs from calling a service that keeps failing. All processes
// share its state, and each key has its own.
//
// It opens on the last of some number of failures within its decay; a success
// before that clears the count. It stays open for the decay, and then lets one
// probe through, whose outcome closes or reopens it. The outcome of work that
// was admitted before it opened changes nothing.
type Circuit struct {
	th      *Throttler
	circuit catalog.Circuit
}

// Circuit returns the circuit of that name, which opens on the maxFailures-th
// failure within decay. Circuits and limiters have separate names.
func (t *Throttler) Circuit(name string, maxFailures int, decay time.Duration) (*Circuit, error) {
	circuit, err := t.catalog.Circuit(name, maxFailures, decay)
	if err != nil {
		return nil, err
	}
	return &Circuit{t, circuit}, nil
}

// ValidateCircuit reports what [Throttler.Circuit] would refuse the settings for.
func ValidateCircuit(maxFailures int, decay time.Duration) error {
	return catalog.CheckCircuit(maxFailures, decay)
}

// Request is [Limiter.Request] for a circuit.
func (c *Circuit) Request(key string, opts ...CallOption) *Request {
	return &Request{func(context.Context) (call.Request, error) {
		return call.AtCircuit(c.th.catalog, c.circuit, key, callOptions(opts))
	}}
}

// Admit is [Limiter.Admit] for a circuit. End the permit with [Success],
// [Failure] or [Neither]. While the task holds a permit for the same circuit and
// key, Admit returns that one.
func (c *Circuit) Admit(ctx context.Context, key string, opts ...CallOption) (*Permit, error) {
	return c.th.admit(ctx, c.Request(key, opts...))
}
