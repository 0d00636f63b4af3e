package ratelimited

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hibiken/asynq"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
)

// Option configures the middleware.
type Option func(*policy)

type policy struct {
	key    jobthrottle.KeyFunc
	cost   func(context.Context, *asynq.Task) (int, error)
	types  []string
	exempt []func(context.Context, *asynq.Task) bool
	call   []jobthrottle.CallOption
}

func newPolicy(opts []Option) *policy {
	p := &policy{}
	for _, opt := range opts {
		opt(p)
	}
	return p
}

func require(ok bool, mistake string) {
	if !ok {
		panic(fmt.Errorf("ratelimited: %w: %s", jobthrottle.ErrInvalidArgument, mistake))
	}
}

// By gives each job a key, such as its tenant. Per-key limits count each key
// apart, and under any limit keys take turns. The default is the empty key.
func By(key jobthrottle.KeyFunc) Option {
	return func(p *policy) {
		require(key != nil, "By needs a function")
		p.key = key
	}
}

// Cost makes each job take n permits. A job whose cost one of the limits could
// never admit is archived at once.
func Cost(n int) Option {
	return func(p *policy) {
		require(n >= 0, fmt.Sprintf("cost is %d, want 0 or more", n))
		p.cost, p.call = nil, append(p.call, jobthrottle.Cost(n))
	}
}

// CostBy is [Cost] for a cost that depends on the job. Its error fails the task.
func CostBy(cost func(context.Context, *asynq.Task) (int, error)) Option {
	return func(p *policy) {
		require(cost != nil, "CostBy needs a function")
		p.cost = cost
	}
}

// CostFrom is [CostBy] for a cost that is written in the task, as found by
// [jobthrottle.PayloadField] or [jobthrottle.Header]. A task in which that is no
// whole number is archived.
func CostFrom(field jobthrottle.KeyFunc) Option {
	require(field != nil, "CostFrom needs a function")
	return CostBy(func(ctx context.Context, task *asynq.Task) (int, error) {
		text, err := field(ctx, task)
		if err != nil {
			return 0, err
		}
		cost, err := strconv.Atoi(text)
		if err != nil {
			return 0, fmt.Errorf("%w: cost is %.40q, want a whole number: %w", jobthrottle.ErrInvalidArgument, text, asynq.SkipRetry)
		}
		return cost, nil
	})
}

// ForTypes limits only the tasks whose type starts with one of the patterns, as
// asynq's ServeMux matches them. It is for middleware given to mux.Use.
func ForTypes(patterns ...string) Option {
	return func(p *policy) {
		require(len(patterns) > 0 && !slices.Contains(patterns, ""), "ForTypes needs patterns, and none may be empty")
		p.types = append(p.types, patterns...)
	}
}

// Except lets the tasks for which exempt is true run unlimited.
func Except(exempt func(context.Context, *asynq.Task) bool) Option {
	return func(p *policy) {
		require(exempt != nil, "Except needs a function")
		p.exempt = append(p.exempt, exempt)
	}
}

// ReleaseAfter releases a refused job for a fixed delay, rounded up to whole
// seconds. Such jobs have no place in line, so a large backlog is dequeued again
// after every delay.
func ReleaseAfter(delay time.Duration) Option {
	return func(p *policy) {
		require(delay > 0, fmt.Sprintf("the release delay is %v, want more than 0", delay))
		p.call = append(p.call, jobthrottle.ReleaseAfter(delay))
	}
}

// Drop deletes a job that is over a limit, instead of releasing it. During a
// pause, jobs still wait.
func Drop() Option { return func(p *policy) { p.call = append(p.call, jobthrottle.Drop()) } }

// MaxWait archives a job that is still refused when it has waited that long for
// this limiter. A wait for a circuit or another limiter alone does not count.
func MaxWait(d time.Duration) Option {
	return func(p *policy) {
		require(d > 0, fmt.Sprintf("the longest wait is %v, want more than 0", d))
		p.call = append(p.call, jobthrottle.MaxWait(d))
	}
}

// FailOpen runs jobs unlimited while Redis fails. By default they are released.
func FailOpen() Option { return func(p *policy) { p.call = append(p.call, jobthrottle.FailOpen()) } }
