package store

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/redisctx"
)

// probeTTL is how long a probe may take to be delivered.
const probeTTL = time.Hour

func (s *Store) probesKey() string { return s.prefix + "probes" }

func probeName(queue, id string) string { return string(Escape(queue) + " " + Escape(id)) }

// MarkProbes notes that some tasks are being woken to see what their gates are now.
func (s *Store) MarkProbes(ctx context.Context, queue string, ids []string) error {
	p := s.rdb.TxPipeline()
	for _, id := range ids {
		p.SAdd(ctx, s.probesKey(), probeName(queue, id))
	}
	p.Expire(ctx, s.probesKey(), probeTTL)
	return redisctx.Exec(ctx, p)
}

// WasProbe reports, to one caller only, that a task was marked by MarkProbes.
func (s *Store) WasProbe(ctx context.Context, queue, id string) (bool, error) {
	n, err := redisctx.Result(ctx, func() *redis.IntCmd { return s.rdb.SRem(ctx, s.probesKey(), probeName(queue, id)) })
	return n > 0, err
}
