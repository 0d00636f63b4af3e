package produce

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/gate"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

const (
	// planLife is how long a published definition is used before it is read again.
	planLife = 2 * time.Second
	// keptPlans bounds the memory of a process whose limiter names hold IDs.
	keptPlans = 1024
)

// plans has the limits that workers have published. A producer uses them only to
// guess whether a job may start at once, and when a full backlog will have room.
type plans struct {
	gates *gate.Set

	mu        sync.Mutex
	byGate    map[store.GateID]*published
	renewedAt time.Time // the realm and the clock
}

// published is one limiter's plans. A plan is nil if only a worker can tell it.
type published struct {
	plan   *store.Plan
	keys   map[store.Token]*store.Plan
	readAt time.Time
}

// of returns the realm of this process's queues, and a key's plan or nil.
func (p *plans) of(ctx context.Context, id store.GateID, key store.Token) (realm store.Token, plan *store.Plan, err error) {
	now := p.gates.Clock.Now()
	p.mu.Lock()
	def, renew := p.byGate[id], now.Sub(p.renewedAt) > planLife
	stale := def == nil || now.Sub(def.readAt) > planLife
	if def != nil && stale {
		def.readAt = now // other callers use it meanwhile
	}
	p.mu.Unlock()
	if stale {
		if fresh, err := p.read(ctx, id, renew); err == nil {
			def = fresh
		} else if def == nil { // otherwise the old one will do for a guess
			return "", nil, err
		}
	}
	realm, err = p.gates.Realm(ctx)
	return realm, cmp.Or(def.keys[key], def.plan), err
}

func (p *plans) read(ctx context.Context, id store.GateID, renew bool) (*published, error) {
	if renew {
		if err := p.gates.RenewRealm(ctx); err != nil {
			return nil, err
		}
		if err := p.gates.Store.SyncClock(ctx); err != nil {
			return nil, err
		}
	}
	source, err := p.gates.Store.PublishedAt(ctx, id)
	if err != nil {
		return nil, err
	}
	def := &published{keys: map[store.Token]*store.Plan{}, readAt: p.gates.Clock.Now()}
	if source.Plan != "" && !source.Dynamic {
		def.plan, _ = store.ParsePlan(source.Plan) // one that cannot be read is not known
		for key, text := range source.Keys {
			def.keys[key], _ = store.ParsePlan(text)
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byGate == nil || len(p.byGate) >= keptPlans {
		p.byGate = map[store.GateID]*published{}
	}
	if p.byGate[id] = def; renew {
		p.renewedAt = def.readAt
	}
	return def, nil
}
