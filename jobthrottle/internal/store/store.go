// Package store keeps limiters, circuits and their lines in Redis. It owns the
// key layout and the Lua scripts, and knows nothing of asynq.
//
// A limiter or a circuit is a [Gate]. All of a gate's keys share a cluster slot.
package store

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// version names the format of every key. docs/architecture.md describes it.
const version = "v1"

// ErrReply reports a reply or a stored value that is not in the expected format.
var ErrReply = errors.New("unexpected data from Redis")

// Hooks let the owner watch a Store. They must be quick and not call back into it.
type Hooks struct {
	// Called follows every script call.
	Called func(took time.Duration, err error)
	// Stirred says that a job waiting at the gate may now be able to go.
	Stirred func(gate GateID)
}

// Store is one process's access to the gates under a key prefix.
type Store struct {
	rdb     redis.UniversalClient
	prefix  string
	hooks   Hooks
	scripts *scripts

	instance string
	serial   atomic.Int64
	skew     atomic.Int64 // Redis's clock minus ours, in microseconds

	mu      sync.Mutex
	closed  bool
	senders sync.WaitGroup
}

// New returns a Store that borrows rdb. The prefix must hold no braces.
func New(rdb redis.UniversalClient, prefix string, hooks Hooks) *Store {
	if hooks.Called == nil {
		hooks.Called = func(time.Duration, error) {}
	}
	if hooks.Stirred == nil {
		hooks.Stirred = func(GateID) {}
	}
	return &Store{
		rdb: rdb, prefix: prefix + ":" + version + ":", hooks: hooks,
		scripts: loadScripts(), instance: rand.Text()[:12],
	}
}

// Close waits for the operations that were sent without waiting for a reply.
// [Gate.Do] keeps working, so that a permit can still be returned.
func (s *Store) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.senders.Wait()
}

// spawn runs f in a goroutine that Close waits for. It reports false after Close.
func (s *Store) spawn(f func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.senders.Go(f)
	}
	return !s.closed
}

// Nonce returns a name that no other call, in any process, returns.
func (s *Store) Nonce() Token {
	return Token(s.instance + strconv.FormatInt(s.serial.Add(1), 36))
}

// Now estimates Redis's clock from the latest reply.
func (s *Store) Now() time.Time {
	return time.UnixMicro(time.Now().UnixMicro() + s.skew.Load())
}

// SyncClock reads Redis's clock, for a process that has not run a script lately.
func (s *Store) SyncClock(ctx context.Context) error {
	now, err := s.run(ctx, s.scripts.now, []string{s.prefix + "clock"}, nil).Int64()
	if err == nil {
		s.heardTime(now)
	}
	return err
}

func (s *Store) heardTime(micros int64) {
	s.skew.Store(micros - time.Now().UnixMicro())
}

func (s *Store) run(ctx context.Context, script *redis.Script, keys []string, args []any) *redis.Cmd {
	start := time.Now()
	cmd := script.Run(ctx, s.rdb, keys, args...)
	if err := cmd.Err(); !errors.Is(err, context.Canceled) {
		s.hooks.Called(time.Since(start), err)
	}
	return cmd
}
