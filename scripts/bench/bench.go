package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/jobthrottle/asynqthrottle/internal/redisrun"
	"github.com/jobthrottle/asynqthrottle/jobthrottle"
)

const (
	poolSize = 128 // so that no peer's caller waits for a connection

	// Every server polls as Throttler.NewServer does by default.
	taskCheckInterval        = 25 * time.Millisecond
	delayedTaskCheckInterval = 250 * time.Millisecond

	// api names the limiter of a row that has only one.
	api = "api"
)

// bench is a suite's Redis, and what the current row has opened on it.
type bench struct {
	*settings
	redis    *redisrun.Server
	admin    *redis.Client
	cleanups []func()
	details  table
}

func startBench(s *settings) (*bench, error) {
	server, err := redisrun.Start(s.server, "--save", "", "--appendonly", "no")
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", s.server, err)
	}
	return &bench{settings: s, redis: server, admin: redis.NewClient(&redis.Options{Addr: server.Addr()})}, nil
}

func (b *bench) close() error { return errors.Join(b.admin.Close(), b.redis.Close()) }

func (b *bench) measure(ctx context.Context, r row) ([]figure, error) {
	figures, err := r.measure(ctx, b)
	if err = errors.Join(err, b.reset(ctx)); err != nil {
		return nil, err
	}
	return figures, nil
}

// reset closes what was opened, last first, and empties Redis.
func (b *bench) reset(ctx context.Context) error {
	for _, cleanup := range slices.Backward(b.cleanups) {
		cleanup()
	}
	b.cleanups = nil
	return b.admin.FlushAll(context.WithoutCancel(ctx)).Err()
}

func (b *bench) onReset(f func()) { b.cleanups = append(b.cleanups, f) }

// client is what one process would have. All of them have the same options.
type client struct {
	*redis.Client
	commands atomic.Int64
	trips    atomic.Int64 // a pipeline is one
}

func (b *bench) client(db int) *client {
	c := &client{Client: redis.NewClient(&redis.Options{Addr: b.redis.Addr(), DB: db, PoolSize: poolSize})}
	c.AddHook(hook(func(cmds []redis.Cmder, send func() error) error {
		c.commands.Add(int64(len(cmds)))
		c.trips.Add(1)
		return send()
	}))
	b.onReset(func() { c.Close() })
	return c
}

// hook is a redis.Hook around each round trip.
type hook func(cmds []redis.Cmder, send func() error) error

func (hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h([]redis.Cmder{cmd}, func() error { return next(ctx, cmd) })
	}
}

func (h hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return h(cmds, func() error { return next(ctx, cmds) })
	}
}

// limiters holds definitions by name.
type limiters map[string][]jobthrottle.Limit

func (b *bench) throttler(c *client, defs limiters) (*jobthrottle.Throttler, error) {
	th, err := jobthrottle.New(c.Client)
	if err != nil {
		return nil, err
	}
	b.onReset(func() { th.Close() })
	for name, limits := range defs {
		err = errors.Join(err, th.Define(name, limits...))
	}
	return th, err
}

func serverConfig(slots int) asynq.Config {
	return asynq.Config{
		Concurrency: slots, LogLevel: asynq.ErrorLevel,
		TaskCheckInterval: taskCheckInterval, DelayedTaskCheckInterval: delayedTaskCheckInterval,
	}
}

func (b *bench) info(ctx context.Context, section string) (map[string]string, error) {
	sections, err := b.admin.InfoMap(ctx, section).Result()
	for _, fields := range sections {
		return fields, nil
	}
	return nil, fmt.Errorf("INFO %s gave nothing: %w", section, err)
}

// stat returns the sum of some fields of a section of INFO.
func (b *bench) stat(ctx context.Context, section string, fields ...string) (sum float64, err error) {
	info, err := b.info(ctx, section)
	if err != nil {
		return 0, err
	}
	for _, field := range fields {
		value, err := strconv.ParseFloat(info[field], 64)
		if err != nil {
			return 0, fmt.Errorf("INFO %s, %s: %w", section, field, err)
		}
		sum += value
	}
	return sum, nil
}

// each calls f for 0 to n-1, from some goroutines, each of which stops at its first error.
func each(goroutines, n int, f func(i int) error) error {
	var next atomic.Int64
	var wg sync.WaitGroup
	errs := make([]error, goroutines)
	for g := range errs {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= n && errs[g] == nil; i = int(next.Add(1)) {
				errs[g] = f(i - 1)
			}
		})
	}
	wg.Wait()
	return cmp.Or(errs...)
}

// enqueue adds n tasks of a type, with the empty payload.
func (c *client) enqueue(ctx context.Context, n int, kind string, opts ...asynq.Option) error {
	producer := asynq.NewClientFromRedisClient(c.Client)
	return each(min(n, 16), n, func(int) error {
		_, err := producer.EnqueueContext(ctx, asynq.NewTask(kind, nil), opts...)
		return err
	})
}

// await reports whether done came true within a span.
func await(ctx context.Context, span time.Duration, done func() bool) bool {
	for until := time.Now().Add(span); !done(); {
		if time.Now().After(until) || sleep(ctx, 2*time.Millisecond) != nil {
			return false
		}
	}
	return true
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
