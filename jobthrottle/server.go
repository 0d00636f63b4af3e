package jobthrottle

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// asynq's own intervals, 1 s and 5 s, would leave a woken job's permit idle.
const (
	taskCheckInterval        = 25 * time.Millisecond
	delayedTaskCheckInterval = 250 * time.Millisecond
)

// NewServer returns an asynq server on which a released job spends no retry,
// counts as neither failed nor processed, never reaches the ErrorHandler, and
// waits in line. The functions in cfg keep working for everything else.
//
// Where they are unset, TaskCheckInterval becomes 25 ms and
// DelayedTaskCheckInterval 250 ms. The server uses the Throttler's Redis, or the
// one given with [WithQueueRedis].
func (t *Throttler) NewServer(cfg asynq.Config) *asynq.Server {
	return asynq.NewServer(t.Wire(cfg))
}

// Wire returns what [Throttler.NewServer] gives to asynq.NewServer, for a
// framework that calls that itself. Use the two together, for one server.
func (t *Throttler) Wire(cfg asynq.Config) (asynq.RedisConnOpt, asynq.Config) {
	build, _ := debug.ReadBuildInfo()
	if version, known := asynqcompat.Version(build); !known {
		t.gates.Log.Once(slog.LevelError, "jobthrottle: this version of asynq is untested, so throttled jobs may lose their IDs or be archived",
			"version", version, "tested", asynqcompat.Pinned)
	}
	if cfg.TaskCheckInterval <= 0 {
		cfg.TaskCheckInterval = taskCheckInterval
	}
	if cfg.DelayedTaskCheckInterval == 0 {
		cfg.DelayedTaskCheckInterval = delayedTaskCheckInterval
	}
	s := newServer(t, cfg)
	cfg.BaseContext, cfg.IsFailure, cfg.RetryDelayFunc = s.baseContext, s.isFailure, s.retryDelay
	cfg.ErrorHandler, cfg.Logger = asynq.ErrorHandlerFunc(s.handleError), s.conn.Logger(cfg.Logger)
	return s.conn, cfg
}

// server is the wiring of one asynq server.
type server struct {
	th    *Throttler
	user  asynq.Config
	conn  *asynqcompat.Conn
	slots int

	names  []string
	queues map[string]*servedQueue
	waker  atomic.Pointer[waker]

	realm atomic.Pointer[store.Token]
}

type servedQueue struct {
	rank, weight int
	polledAt     atomic.Int64 // Unix nanoseconds
}

func newServer(t *Throttler, cfg asynq.Config) *server {
	s := &server{th: t, user: cfg, slots: cfg.Concurrency, queues: map[string]*servedQueue{}}
	if s.slots < 1 {
		s.slots = runtime.NumCPU()
	}
	priorities := maps.Clone(cfg.Queues)
	maps.DeleteFunc(priorities, func(name string, priority int) bool { return priority < 1 || strings.TrimSpace(name) == "" })
	if len(priorities) == 0 {
		priorities = map[string]int{"default": 1}
	}
	levels := slices.Compact(slices.Sorted(maps.Values(priorities)))
	for name, priority := range priorities {
		s.queues[name] = &servedQueue{}
		if len(priorities) > 1 { // a worker of one queue has no view on how queues compare
			s.queues[name].weight = priority
		}
		if cfg.StrictPriority {
			s.queues[name].rank = slices.Index(levels, priority)
		}
	}
	s.names = slices.Sorted(maps.Keys(priorities))
	s.conn = asynqcompat.NewConn(t.queues, s.names, asynqcompat.Hooks{
		Serving:   s.startWaker,
		Polled:    s.polled,
		Abandoned: func(task *asynqcompat.Delivery) { s.leave(task, task.Ticket.Seats) },
	})
	return s
}

func (s *server) baseContext() context.Context {
	base := context.Background
	if s.user.BaseContext != nil {
		base = s.user.BaseContext
	}
	return context.WithValue(base(), deliveryKey{}, &delivery{th: s.th, server: s})
}

func (s *server) isFailure(err error) bool {
	if IsReleased(err) {
		return false
	}
	if s.user.IsFailure != nil {
		return s.user.IsFailure(err)
	}
	return err != nil
}

func (s *server) retryDelay(retried int, err error, task *asynq.Task) time.Duration {
	if r := asRelease(err); r != nil {
		return r.after + time.Second - 1 // asynq cuts the time down to whole seconds
	}
	if s.user.RetryDelayFunc != nil {
		return s.user.RetryDelayFunc(retried, err, task)
	}
	return asynq.DefaultRetryDelayFunc(retried, err, task)
}

// handleError is called for every error, just before asynq retries or archives the task.
func (s *server) handleError(ctx context.Context, task *asynq.Task, err error) {
	r, dropped := asRelease(err), errors.Is(err, errDropped)
	if d := deliveryOf(ctx); d != nil {
		if r == nil && errors.Is(err, context.DeadlineExceeded) && errors.Is(ctx.Err(), context.DeadlineExceeded) && !isFinal(err) {
			r = d.timedOut()
		}
		d.fail()
		if r != nil {
			d.park(r, err)
		} else if dropped {
			d.task.Dropping()
		}
	}
	if r == nil && !dropped && s.user.ErrorHandler != nil {
		s.user.ErrorHandler.HandleError(ctx, task, err)
	}
}

// queue returns the name by which lines know one of the server's queues.
func (s *server) queue(ctx context.Context, name string) (store.Queue, error) {
	realm, err := s.currentRealm(ctx)
	return store.QueueIn(realm, name), err
}

func (s *server) currentRealm(ctx context.Context) (store.Token, error) {
	if realm := s.realm.Load(); realm != nil {
		return *realm, nil
	}
	return s.renewRealm(ctx)
}

func (s *server) renewRealm(ctx context.Context) (store.Token, error) {
	var known store.Token
	if realm := s.realm.Load(); realm != nil {
		known = *realm
	}
	realm, err := s.th.gates.Store.Realm(ctx, s.th.queueRedis, known)
	if err == nil {
		s.realm.Store(&realm)
	}
	return realm, err
}

// leave gives up a task's seats, and with them any grant that it did not claim.
func (s *server) leave(task *asynqcompat.Delivery, seats []asynqcompat.Seat) {
	realm := s.realm.Load()
	if realm == nil {
		return // the grant will lapse
	}
	for _, seat := range seats {
		s.th.gates.Gate(seat.Gate).Store.Send(seat.Op(store.Leave, store.QueueIn(*realm, task.Queue), task.ID))
	}
}

// polled notes that a worker was free to take a job from a queue.
func (s *server) polled(name string, at time.Time) {
	q := s.queues[name]
	if q == nil {
		return
	}
	wasBusy := !s.isPolled(q, at)
	q.polledAt.Store(at.UnixNano())
	if w := s.waker.Load(); w != nil && wasBusy {
		w.stirAll()
	}
}

func (s *server) isPolled(q *servedQueue, now time.Time) bool {
	return now.Sub(time.Unix(0, q.polledAt.Load())) < max(500*time.Millisecond, 2*s.user.TaskCheckInterval)
}
