// Package call turns a call to a limiter or a circuit into a request, and makes
// the direct calls: those that are not a job's, and so cannot stand in line.
package call

import (
	"context"
	"errors"
	"fmt"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/catalog"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/fault"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/gate"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/limit"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// Request is a call whose limits have been found.
type Request struct {
	Options
	Gate *gate.Gate
	Plan *store.Plan
	Key  store.Token
	// Def and rules are nil for a circuit.
	Def   *catalog.Definition
	rules *catalog.Rules

	waits   bool // it is a call to Wait
	polling bool // it was refused before, which has been counted
}

// Limiter is a limiter by its name. It always uses the latest definition.
type Limiter struct {
	Catalog *catalog.Catalog
	Name    string
}

// Resolve finds a call's limits. It returns the options even with an error.
func (l Limiter) Resolve(ctx context.Context, key string, opts Options) (Request, error) {
	r := Request{Options: opts, Key: store.Key(key)}
	if err := opts.Check(); err != nil {
		return r, err
	}
	def, err := l.Catalog.Limiter(l.Name)
	if err != nil {
		return r, err
	}
	rules, err := def.RulesFor(ctx, key)
	if err != nil {
		return r, err
	}
	r.Def, r.Gate, r.rules, r.Plan = def, def.Gate, rules, rules.Plan
	return r, nil
}

// ForJob is Resolve for a job, whose cost must fit the limits.
func (l Limiter) ForJob(ctx context.Context, key string, opts Options) (Request, error) {
	r, err := l.Resolve(ctx, key, opts)
	if err == nil {
		r.Def.Announce()
		err = r.CheckCost()
	}
	return r, err
}

// AtCircuit is [Limiter.ForJob] for a circuit.
func AtCircuit(c *catalog.Catalog, circuit catalog.Circuit, key string, opts Options) (Request, error) {
	err := opts.Check()
	if c.Gates.Closed() {
		err = errors.Join(err, fault.ErrClosed)
	}
	opts.Cost = 1
	if longest := circuit.Plan.Limits[0].Policy.MaxWait; longest > 0 {
		opts.MaxWait = min(opts.MaxWait, longest)
	}
	return Request{Options: opts, Gate: c.GateOf(circuit), Plan: circuit.Plan, Key: store.Key(key)}, err
}

// CheckCost reports a cost that one of the limits could never admit.
func (r *Request) CheckCost() error {
	for _, l := range r.Plan.Limits {
		if !l.Algorithm.Leased() && r.Cost > l.Capacity() {
			return fmt.Errorf("%w: cost is %d, but %v has the limit %s", fault.ErrCostTooHigh, r.Cost, r.Gate, limit.Describe(l))
		}
	}
	return nil
}

// Op returns the request as an operation, with a new lease if it needs one.
func (r *Request) Op(kind store.Kind) store.Op {
	op := store.Op{Kind: kind, Plan: r.Plan, Key: r.Key, Cost: r.Cost}
	if r.Plan.Leased {
		op.Lease = r.Gate.Set.Store.Nonce()
	}
	return op
}
