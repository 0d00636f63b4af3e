package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/hibiken/asynq"
)

// The recipe is how asynq's wiki limits a rate: the handler returns an error
// with a delay, which IsFailure excuses and RetryDelayFunc obeys.

type excused struct {
	reason string
	delay  time.Duration
}

func (e excused) Error() string { return e.reason }

func recipeServer(c *client, cfg asynq.Config) *asynq.Server {
	cfg.IsFailure = func(err error) bool { return !errors.As(err, new(excused)) }
	cfg.RetryDelayFunc = func(retried int, err error, task *asynq.Task) time.Duration {
		if e, ok := errors.AsType[excused](err); ok {
			// asynq cuts the time down to whole seconds. Without rounding up, a
			// refused job would be due again at once, and the recipe look far worse.
			return e.delay + time.Second - 1
		}
		return asynq.DefaultRetryDelayFunc(retried, err, task)
	}
	return asynq.NewServerFromRedisClient(c.UniversalClient, cfg)
}

// recipeLimit counts under one name or, with perKey, for each payload.
func recipeLimit(c *client, name string, limit redis_rate.Limit, perKey bool) asynq.MiddlewareFunc {
	limiter := redis_rate.NewLimiter(c.UniversalClient)
	return func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			key := name
			if perKey {
				key += ":" + string(task.Payload())
			}
			result, err := limiter.Allow(ctx, key, limit)
			if err != nil {
				return err
			}
			if result.Allowed == 0 {
				return excused{fmt.Sprintf("rate limited (retry in %v)", result.RetryAfter), result.RetryAfter}
			}
			return next.ProcessTask(ctx, task)
		})
	}
}
