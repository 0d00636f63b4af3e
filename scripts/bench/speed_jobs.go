package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
	"github.com/jobthrottle/asynqthrottle/ratelimited"
	"github.com/jobthrottle/asynqthrottle/throttlesexceptions"
)

const (
	jobsPerRound = 4000
	workerSlots  = 32
	longestRound = 2 * time.Minute
)

func workerUnderLimit(ctx context.Context, b *bench, a algorithm) ([]figure, error) {
	scores, err := b.workerContest(ctx, a, jobsPerRound, false)
	if err != nil {
		return nil, err
	}
	figures := rates("jobs/s", scores)
	if b.peers {
		figures = append(figures, scores[0].versus(scores[1]).atLeast(0.85), scores[0].versus(scores[2]).above(1))
	}
	return figures, nil
}

// workerBehindCircuit holds a worker's rate against a multiple of bare asynq's.
func workerBehindCircuit(jobs int, bound float64) trial {
	return func(ctx context.Context, b *bench, a algorithm) ([]figure, error) {
		scores, err := b.workerContest(ctx, a, jobs, true)
		if err != nil {
			return nil, err
		}
		figures := rates("jobs/s", scores)
		if b.peers {
			figures = append(figures, scores[0].versus(scores[1]).atLeast(bound))
		}
		return figures, nil
	}
}

// workerContest returns our score, bare asynq's and, without a circuit, the recipe's.
func (b *bench) workerContest(ctx context.Context, a algorithm, jobs int, circuit bool) ([]score, error) {
	c := b.client(0)
	th, err := b.throttler(c, limiters{api: {a.limit(roomy())}})
	if err != nil {
		return nil, err
	}
	ours := shift{client: c, server: th.NewServer}
	if circuit {
		ours.gates = append(ours.gates, throttlesexceptions.New(th, 10, time.Minute))
	}
	ours.gates = append(ours.gates, ratelimited.New(th, api))

	jobs = b.scaled(jobs)
	contestants := []contestant{ours.contestant(ourName, jobs)}
	if b.peers {
		c := b.client(1)
		bare := shift{client: c, server: func(cfg asynq.Config) *asynq.Server {
			return asynq.NewServerFromRedisClient(c.UniversalClient, eager(cfg))
		}}
		contestants = append(contestants, bare.contestant("bare asynq", jobs))
	}
	if b.peers && !circuit {
		c := b.client(2)
		recipe := shift{
			client: c, server: func(cfg asynq.Config) *asynq.Server { return recipeServer(c, eager(cfg)) },
			gates: []asynq.MiddlewareFunc{recipeLimit(c, api, roomy().redisRate(), false)},
		}
		contestants = append(contestants, recipe.contestant("redis_rate", jobs))
	}
	return b.contest(ctx, contestants)
}

// tenTimesTheBacklog keeps each backlog at its size. In a round, the limit is
// reset so that a batch of jobs leaves the front of the line, while as many join
// its end. Each of those dequeues is a decision.
func tenTimesTheBacklog(ctx context.Context, b *bench, a algorithm) ([]figure, error) {
	batch := b.scaled(1000)
	var contestants []contestant
	for db, backlog := range []int{2 * batch, 20 * batch} {
		c := b.client(db)
		th, err := b.throttler(c, limiters{api: {a.limit(quota{batch, 365 * 24 * time.Hour})}})
		if err != nil {
			return nil, err
		}
		s := shift{client: c, server: th.NewServer, gates: []asynq.MiddlewareFunc{ratelimited.New(th, api)}}
		if err := c.enqueue(ctx, batch+backlog, job); err != nil {
			return nil, err
		}
		if _, err := s.work(ctx, batch, backlog); err != nil {
			return nil, err
		}
		contestants = append(contestants, contestant{
			name: whole(float64(backlog)) + " waiting", client: c,
			prepare: func(ctx context.Context) error { return c.enqueue(ctx, batch, job) },
			play: func(ctx context.Context) (round, error) {
				if err := th.Limiter(api).Reset(ctx, ""); err != nil {
					return round{}, err
				}
				return s.work(ctx, batch, batch)
			},
		})
	}
	scores, err := b.contest(ctx, contestants)
	if err != nil {
		return nil, err
	}
	return growth(scores[0], scores[1]), nil
}

// shift is a worker of no-op jobs that is started for one round at a time, so
// that it never competes with a producer or with another contestant.
type shift struct {
	client *client
	server func(asynq.Config) *asynq.Server
	gates  []asynq.MiddlewareFunc
}

func (s shift) contestant(name string, jobs int) contestant {
	return contestant{
		name: name, client: s.client,
		prepare: func(ctx context.Context) error { return s.client.enqueue(ctx, jobs, job) },
		play:    func(ctx context.Context) (round, error) { return s.work(ctx, jobs, 0) },
	}
}

// work times a server from its start until so many jobs have run and so many
// been released. Any other dequeue counts as failed.
func (s shift) work(ctx context.Context, toRun, toRelease int) (round, error) {
	var mu sync.Mutex
	var ran, released int
	r, done := round{latencies: make([]time.Duration, 0, toRun+toRelease)}, make(chan struct{})
	handler := jobthrottle.Wrap(asynq.HandlerFunc(func(context.Context, *asynq.Task) error { return nil }), s.gates...)
	before := liveMemory()
	srv, start := s.server(serverConfig(workerSlots)), time.Now()
	err := srv.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		entered := time.Now()
		err := handler.ProcessTask(ctx, task)
		took := time.Since(entered)
		mu.Lock()
		defer mu.Unlock()
		r.latencies = append(r.latencies, took)
		switch {
		case err == nil && ran < toRun:
			ran++
		case jobthrottle.IsReleased(err) && released < toRelease:
			released++
		default:
			r.failed++
		}
		if ran == toRun && released == toRelease && r.took == 0 {
			r.took = time.Since(start)
			close(done)
		}
		return err
	}))
	if err != nil {
		return round{}, err
	}
	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(longestRound):
	}
	held := liveMemory() - before
	srv.Shutdown()
	mu.Lock()
	defer mu.Unlock()
	if r.took == 0 {
		return round{}, fmt.Errorf("stopped with %d of %d jobs run and %d of %d released", ran, toRun, released, toRelease)
	}
	r.memory = held
	return r, nil
}
