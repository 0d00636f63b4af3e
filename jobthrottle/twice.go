package jobthrottle

import (
	"context"
	"slices"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/gate"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// A task may pass one gate twice, as under mux.Use and on its handler. It then
// counts once in each bucket, or it could wait for itself.

// heldAlready returns the permits that count toward the request: those of its own
// key and, for a middleware, those of the layers around it. A handler that asks
// under several keys is making several calls, each of which counts.
func (a *admission) heldAlready() []*gate.Permit {
	middleware := a.d.layerEntered.Swap(false)
	return slices.DeleteFunc(a.d.holding(a.Gate.ID), func(p *gate.Permit) bool {
		return p.Op.Key != a.Key && (!middleware || a.Gate.ID.IsCircuit())
	})
}

// decideAgain is decide for what the held permits do not cover.
func (a *admission) decideAgain(ctx context.Context, held []*gate.Permit) (p *gate.Permit, err error) {
	if a.Gate.ID.IsCircuit() {
		return held[0], nil
	}
	var unpaid, underpaid []store.Limit
	paid := a.Cost
	for _, l := range a.Plan.Limits {
		switch cost, counted := a.paidInto(l, held); {
		case !counted:
			unpaid = append(unpaid, l)
		case !l.Algorithm.Leased() && cost < a.Cost:
			underpaid, paid = append(underpaid, l), min(paid, cost)
		}
	}

	p = gate.NewPermit(ctx, nil, store.Op{})
	if len(underpaid) > 0 {
		topUp := *a.Request
		if topUp.Plan = store.NewPlan(underpaid...); len(unpaid) > 0 {
			topUp.Key = held[0].Op.Key // so that the two requests have two seats
		}
		p, err = (&admission{Request: &topUp, th: a.th, d: a.d, paid: paid}).decide(ctx)
	}
	if err != nil || len(unpaid) == 0 && len(a.Plan.Limits) > 0 {
		return p, err
	}
	a.d.hold(p)
	a.Plan = store.NewPlan(unpaid...)
	return a.decide(ctx)
}

// paidInto returns what the held permits have taken from a limit's bucket, and
// whether any counts in it.
func (a *admission) paidInto(l store.Limit, held []*gate.Permit) (cost int64, counted bool) {
	for _, p := range held {
		if (p.Op.Key == a.Key || l.Scope != store.PerKey) && slices.Contains(p.Op.Plan.Limits, l) {
			cost, counted = cost+p.Op.Cost, true
		}
	}
	return cost, counted
}
