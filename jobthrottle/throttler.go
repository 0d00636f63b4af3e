package jobthrottle

import (
	"github.com/redis/go-redis/v9"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/catalog"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/clock"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/gate"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/quiet"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// Throttler holds a process's limiters and circuits. Processes that use the same
// Redis and names share them. It is safe for concurrent use.
type Throttler struct {
	settings
	gates   *gate.Set
	catalog *catalog.Catalog
	queues  *asynqcompat.Queues
}

// New returns a Throttler that keeps its state in rdb. The client is borrowed:
// it is not modified, and not closed. New does not contact Redis.
func New(rdb redis.UniversalClient, opts ...Option) (*Throttler, error) {
	s, err := newSettings(rdb, opts)
	if err != nil {
		return nil, err
	}
	gates := gate.NewSet(rdb, gate.Config{Prefix: s.prefix, Lease: s.lease, Log: quiet.New(s.logger), Clock: clock.Wall{}})
	return &Throttler{settings: s, gates: gates, catalog: catalog.New(gates), queues: asynqcompat.NewQueues(s.queueRedis)}, nil
}

// Close stops the Throttler's goroutines and waits for them. After it, jobs are
// released and direct calls return [ErrClosed]. Leases are no longer renewed, so
// shut the asynq server down first. The error is always nil.
func (t *Throttler) Close() error {
	t.gates.Close()
	return nil
}

// definitionOf returns nil unless the gate is a limiter that this process has defined.
func (t *Throttler) definitionOf(id store.GateID) *catalog.Definition {
	if id.IsCircuit() {
		return nil
	}
	return t.catalog.Lookup(id.Name())
}
