package main

import (
	"context"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/throttled/throttled/v2"
	throttledstore "github.com/throttled/throttled/v2/store/goredisstore.v9"
	"github.com/ulule/limiter/v3"
	ululestore "github.com/ulule/limiter/v3/drivers/store/redis"
)

// quota is count permits in a window, all of which may be taken at once.
type quota struct {
	count  int
	window time.Duration
}

// decider reports whether a key was given a permit.
type decider func(ctx context.Context, key string) (bool, error)

// library is a rate limiter under test.
type library struct {
	name string
	open func(*client, quota) (decider, error)
}

// peerLibraries starts with redis_rate, which most targets are set against.
func peerLibraries() []library {
	return []library{{"redis_rate", openRedisRate}, {"throttled", openThrottled}, {"ulule/limiter", openUlule}}
}

func (q quota) redisRate() redis_rate.Limit {
	return redis_rate.Limit{Rate: q.count, Burst: q.count, Period: q.window}
}

func openRedisRate(c *client, q quota) (decider, error) {
	l := redis_rate.NewLimiter(c.UniversalClient)
	return func(ctx context.Context, key string) (bool, error) {
		result, err := l.Allow(ctx, key, q.redisRate())
		return err == nil && result.Allowed > 0, err
	}, nil
}

// throttled gives up after ten lost races for a key. That default is kept, and
// shows as failures when many callers share one.
func openThrottled(c *client, q quota) (decider, error) {
	store, err := throttledstore.NewCtx(c.UniversalClient, "throttled:")
	if err != nil {
		return nil, err
	}
	l, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerDuration(q.count, q.window), MaxBurst: q.count - 1})
	return func(ctx context.Context, key string) (bool, error) {
		limited, _, err := l.RateLimitCtx(ctx, key, 1)
		return !limited, err
	}, err
}

func openUlule(c *client, q quota) (decider, error) {
	store, err := ululestore.NewStore(c.UniversalClient)
	l := limiter.New(store, limiter.Rate{Limit: int64(q.count), Period: q.window})
	return func(ctx context.Context, key string) (bool, error) {
		result, err := l.Get(ctx, key)
		return !result.Reached, err
	}, err
}
