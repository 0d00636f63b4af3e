package catalog

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/fault"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/gate"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/limit"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// Circuit is a circuit with its settings.
type Circuit struct {
	ID   store.GateID
	Plan *store.Plan
}

// CheckCircuit reports settings that are out of range.
func CheckCircuit(maxFailures int, decay time.Duration) error {
	if err := cmp.Or(limit.CheckCount("max", int64(maxFailures)), limit.CheckWindow("decay", decay)); err != nil {
		return fmt.Errorf("%w: circuit: %w", fault.ErrInvalidLimit, err)
	}
	return nil
}

// Circuit returns the circuit of that name, and makes these its latest settings.
func (c *Catalog) Circuit(name string, maxFailures int, decay time.Duration) (Circuit, error) {
	if err := CheckCircuit(maxFailures, decay); err != nil {
		return Circuit{}, err
	}
	if name == "" {
		return Circuit{}, fmt.Errorf("%w: a circuit's name is empty", fault.ErrInvalidLimit)
	}
	settings := store.Limit{
		Algorithm: store.Circuit, Scope: store.PerKey,
		Count: int64(maxFailures), Window: limit.WholeMicros(decay), Extra: c.Gates.Lease.Microseconds(),
	}
	g := c.Gates.Gate(store.CircuitID(store.Key(name)))
	plan := g.Circuit.Load()
	if plan == nil || plan.Limits[0] != settings {
		if plan = store.NewPlan(settings); g.Circuit.Swap(plan) == nil {
			c.publisher.changed()
		} else {
			c.publisher.outdated() // two handlers that disagree change it with every job
		}
	}
	return Circuit{g.ID, plan}, nil
}

// GateOf returns a circuit's gate, and publishes it again if it had been forgotten.
func (c *Catalog) GateOf(circuit Circuit) *gate.Gate {
	g := c.Gates.Gate(circuit.ID)
	if g.Circuit.Load() == nil && g.Circuit.CompareAndSwap(nil, circuit.Plan) {
		c.publisher.changed()
	}
	return g
}
