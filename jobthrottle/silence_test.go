package jobthrottle_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
)

// silentRedis returns a client that never times out, of a server that accepts and never answers.
func silentRedis(t *testing.T) *redis.Client {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close()
			}()
		}
	}()
	client := redis.NewClient(&redis.Options{Addr: listener.Addr().String(), ReadTimeout: -1, PoolSize: 100})
	t.Cleanup(func() {
		_ = listener.Close()
		_ = client.Close()
	})
	return client
}

func TestEveryCallReturnsWithItsContextFromASilentRedis(t *testing.T) {
	t.Parallel()
	last := func(values ...any) error {
		err, _ := values[len(values)-1].(error)
		return err
	}
	type on struct {
		*jobthrottle.Limiter
		admin *jobthrottle.Admin
	}
	calls := map[string]func(context.Context, on) error{
		"Allow":          func(ctx context.Context, o on) error { return last(o.Allow(ctx, "k")) },
		"Peek":           func(ctx context.Context, o on) error { return last(o.Peek(ctx, "k")) },
		"Acquire":        func(ctx context.Context, o on) error { return last(o.Acquire(ctx, "k")) },
		"Wait":           func(ctx context.Context, o on) error { return last(o.Wait(ctx, "k")) },
		"Spend":          func(ctx context.Context, o on) error { return last(o.Spend(ctx, "k")) },
		"Reset":          func(ctx context.Context, o on) error { return o.Reset(ctx, "k") },
		"Pause":          func(ctx context.Context, o on) error { return o.Pause(ctx, time.Minute) },
		"Admin.Limiters": func(ctx context.Context, o on) error { return last(o.admin.Limiters(ctx)) },
		"Admin.Limiter":  func(ctx context.Context, o on) error { return last(o.admin.Limiter(ctx, "api")) },
		"Admin.Key":      func(ctx context.Context, o on) error { return last(o.admin.Key(ctx, "api", "k")) },
		"Admin.Keys": func(ctx context.Context, o on) error {
			return last(o.admin.Keys(ctx, "api", jobthrottle.WaitingKeys, 0, 9))
		},
		"Admin.Circuits": func(ctx context.Context, o on) error { return last(o.admin.Circuits(ctx)) },
		"Admin.Task":     func(ctx context.Context, o on) error { return last(o.admin.Task(ctx, "id")) },
		"Admin.PauseKey": func(ctx context.Context, o on) error { return o.admin.PauseKey(ctx, "api", "k", time.Minute, "") },
	}
	var all sync.WaitGroup
	for name, call := range calls {
		for _, want := range []error{context.Canceled, context.DeadlineExceeded} {
			th, err := jobthrottle.New(silentRedis(t), jobthrottle.WithLogger(slog.New(slog.DiscardHandler)))
			require.NoError(t, err)
			require.NoError(t, th.Define("api", jobthrottle.PerHour(9).PerKey()))
			all.Go(func() {
				for range 2 { // the second finds the first still out
					ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
					if want == context.Canceled { //nolint:errorlint // it is the value itself
						cancel()
						ctx, cancel = context.WithCancel(t.Context())
						time.AfterFunc(100*time.Millisecond, cancel)
					}
					assert.ErrorIs(t, call(ctx, on{th.Limiter("api"), th.Admin()}), want, name)
					cancel()
				}
				assert.NoError(t, th.Close())
			})
		}
	}
	done := make(chan struct{})
	go func() {
		all.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(time.Minute):
		require.FailNow(t, "a call or Close has not returned")
	}
}
