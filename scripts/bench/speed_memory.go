package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
)

const million = 1_000_000

// keyMemory counts every key in Redis, the limiter's statistics and published
// definition too. It spends the quota in two ways: at once, and evenly, with the
// hour shrunk to a few seconds so that windows can pass.
func keyMemory(ctx context.Context, b *bench, a algorithm) ([]figure, error) {
	const key, bound = "lone-key", 16 << 10
	decide, err := b.ours(a).open(b.client(0), quota{b.scaled(million), time.Hour})
	if err != nil {
		return nil, err
	}
	if err := decide.once(ctx, b.scaled(million), func(int) string { return key }); err != nil {
		return nil, err
	}
	atOnce, err := b.footprint(ctx)
	if err = errors.Join(err, b.reset(ctx)); err != nil {
		return nil, err
	}

	const window, steps = 2 * time.Second, 500
	th, err := b.throttler(b.client(0), limiters{api: {a.limit(quota{million, window}).PerKey()}})
	if err != nil {
		return nil, err
	}
	var evenly float64
	for i, start := 0, time.Now(); i < 2*steps; i++ {
		_, err := th.Limiter(api).Allow(ctx, key, jobthrottle.Cost(million/steps))
		bytes, countErr := b.footprint(ctx)
		if err = errors.Join(err, countErr, sleep(ctx, time.Until(start.Add(time.Duration(i)*window/steps)))); err != nil {
			return nil, err
		}
		evenly = max(evenly, bytes)
	}

	// The key is then idle for a window, and for the slack that a TTL is given.
	if err := sleep(ctx, window+500*time.Millisecond); err != nil {
		return nil, err
	}
	left, err := b.admin.Keys(ctx, "*"+key+"*").Result()
	others, listErr := b.admin.Keys(ctx, "*").Result()
	immortal := 0
	for _, other := range others {
		ttl, ttlErr := b.admin.TTL(ctx, other).Result()
		if err = errors.Join(err, ttlErr); ttl == -1 {
			immortal++
		}
	}
	return []figure{
		reading{"all of Redis's keys, the quota spent at once", atOnce, size}.atMost(bound),
		reading{"at most, spent evenly in a 2 s window", evenly, size}.atMost(bound),
		reading{"Redis keys of its own, once idle", float64(len(left)), whole}.exactly(0),
		reading{"other Redis keys that never expire", float64(immortal), whole}.exactly(0),
	}, errors.Join(err, listErr)
}

// footprint sums MEMORY USAGE over all keys.
func (b *bench) footprint(ctx context.Context) (bytes float64, err error) {
	keys, err := b.admin.Keys(ctx, "*").Result()
	for _, key := range keys {
		n, err := b.admin.MemoryUsage(ctx, key, 0).Result()
		if err != nil && !errors.Is(err, redis.Nil) {
			return 0, err
		}
		bytes += float64(n)
	}
	return bytes, err
}
