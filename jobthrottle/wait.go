package jobthrottle

import "context"

// Order is the order in which a process's calls to [Limiter.Wait] are served.
type Order int

const (
	// OldestFirst serves calls as they came, and refuses a newcomer when full.
	OldestFirst Order = iota
	// NewestFirst serves the latest call, and evicts the oldest when full.
	NewestFirst
)

// Wait is [Limiter.Acquire] that waits for the permit until ctx ends. The limit
// holds across all processes. The order, and the bound set with [Queue], hold
// within this one: for each key if any of its limits is per key or named, else
// for all the keys that have the same limits.
//
// A call that finds the queue full, or is evicted, gets [ErrQueueFull] and the
// queue's latest refusal. Call [Permit.Done] on the permit. A deadline on ctx
// passes to the permit's context; [MaxWait] bounds the waiting alone.
func (l *Limiter) Wait(ctx context.Context, key string, opts ...CallOption) (*Permit, Decision, error) {
	permit, reply, err := l.calls.Wait(ctx, key, callOptions(opts))
	if reply == nil {
		return nil, Decision{}, err
	}
	return newPermit(permit), newDecision(*reply), err
}
