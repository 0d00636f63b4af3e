package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/redisctx"
)

// registryTTL is how long a definition is shown after its last worker has gone.
const registryTTL = 24 * time.Hour

// Published is a gate's definition as a worker last gave it. Decisions never
// read it: it is for operators, who have only a Redis address.
type Published struct {
	// Plan is a [Plan.Text]. For a dynamic limiter it has one of each limit seen.
	Plan string `json:"plan"`
	// Keys holds the plans of the keys that have their own.
	Keys    map[Token]string `json:"keys,omitempty"`
	Dynamic bool             `json:"dynamic,omitempty"`
	// At is when it was published, in Unix seconds by Redis's clock.
	At int64 `json:"at"`
}

func (s *Store) registryKey() string { return s.prefix + "gates" }

// Publish stores definitions.
func (s *Store) Publish(ctx context.Context, defs map[GateID]Published) error {
	values := make(map[string]string, len(defs))
	for id, def := range defs {
		def.At = s.Now().Unix()
		text, err := json.Marshal(def)
		if err != nil {
			return err
		}
		values[string(id)] = string(text)
	}
	p := s.rdb.TxPipeline()
	p.HSet(ctx, s.registryKey(), values)
	p.Expire(ctx, s.registryKey(), registryTTL)
	return redisctx.Exec(ctx, p)
}

// Registry returns the definitions that were published in the last day, and
// the names of those that are older.
func (s *Store) Registry(ctx context.Context) (defs map[GateID]Published, stale []string, err error) {
	all, err := redisctx.Result(ctx, func() *redis.MapStringStringCmd { return s.rdb.HGetAll(ctx, s.registryKey()) })
	if err != nil {
		return nil, nil, err
	}
	defs = make(map[GateID]Published, len(all))
	for id, text := range all {
		var def Published
		if err := json.Unmarshal([]byte(text), &def); err != nil {
			return nil, nil, fmt.Errorf("%w: definition of %q: %w", ErrReply, id, err)
		}
		if s.Now().Sub(time.Unix(def.At, 0)) > registryTTL {
			stale = append(stale, id)
		} else {
			defs[GateID(id)] = def
		}
	}
	return defs, stale, nil
}

// PublishedAt returns a gate's definition, which is zero if there is none that can be read.
func (s *Store) PublishedAt(ctx context.Context, id GateID) (def Published, err error) {
	text, err := redisctx.Result(ctx, func() *redis.StringCmd { return s.rdb.HGet(ctx, s.registryKey(), string(id)) })
	if errors.Is(err, redis.Nil) || err == nil && json.Unmarshal([]byte(text), &def) != nil {
		return Published{}, nil //nolint:nilerr // a producer can do without
	}
	return def, err
}

// PruneRegistry removes the definitions that no worker has published for a day.
func (s *Store) PruneRegistry(ctx context.Context) error {
	_, stale, err := s.Registry(ctx)
	if err != nil || len(stale) == 0 {
		return err
	}
	_, err = redisctx.Result(ctx, func() *redis.IntCmd { return s.rdb.HDel(ctx, s.registryKey(), stale...) })
	return err
}
