package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
)

// These rows ask whether some jobs hold up others.

// tenants counts from the workers' start, so it includes the first pass over the
// big tenant's jobs.
func tenants(s *scene) []figure {
	const rate, jobsEach = 50, 20
	big, small := s.scaled(1500), []string{"a", "b", "c", "d"}
	s.add(big, "big")
	for _, tenant := range small {
		s.add(jobsEach, tenant)
	}
	c := perSecond(rate, 3, 10)
	c.gates = func(w *worker) gates { return gates{w.limit(api, keyIsType)} }
	start := time.Now()
	s.start(c)
	end := s.finish(jobsEach*len(small), atRate(big, rate), small...)
	return []figure{reading{"the small ones finish in", end.Sub(start).Seconds(), seconds}.atMost(4)}
}

// bystander begins once the backlog has been dequeued once. Until then a newcomer
// is behind it in asynq's own queue, whatever the limiter; that span is given too.
func bystander(s *scene) []figure {
	n := s.scaled(5000)
	s.add(n, job)
	c := perSecond(50, 1, 4)
	c.gates = exceptBystanders
	start := time.Now()
	s.start(c)
	s.dequeued(n)
	firstPass := reading{"the backlog's first pass, before that", time.Since(start).Seconds(), seconds}
	prompt, _ := s.bystanders(4 * time.Second)
	return []figure{prompt, firstPass.plain()}
}

func exceptBystanders(w *worker) gates { return gates{only(job, w.limit(api))} }

// bystanders enqueues unthrottled jobs one at a time for a span, and returns
// the longest from an enqueue to its start, and how many there were.
func (s *scene) bystanders(span time.Duration) (slowest figure, n int64) {
	var longest time.Duration
	for until := time.Now().Add(span); time.Now().Before(until) && s.ctx.Err() == nil; n++ {
		enqueued, started := s.single("bystander")
		longest = max(longest, started.Sub(enqueued))
		s.sleep(50 * time.Millisecond)
	}
	return reading{"slowest start of an unthrottled job", longest.Seconds(), milliseconds}.atMost(0.3), n
}

// single enqueues one task and waits for it to start.
func (s *scene) single(kind string, opts ...asynq.Option) (enqueued, started time.Time) {
	before, enqueued := len(s.started(kind)), time.Now()
	s.add(1, kind, opts...)
	s.await(0, func() bool { return len(s.started(kind)) > before })
	return enqueued, s.started(kind)[before:].first()
}

// slotsBind slows the jobs down until the worker's slots bind before the limiter does.
func slotsBind(s *scene) []figure {
	const n, newcomers = 600, 5
	var slow atomic.Bool
	c := perSecond(20, 1, 10)
	c.gates = func(w *worker) gates {
		limit := gates{w.limit(api, keyIsType)}
		return gates{byType(map[string]gates{"big": limit, "small": limit})}
	}
	c.job = func(ctx context.Context, task *asynq.Task) error {
		if task.Type() == "big" && slow.Load() {
			return sleep(ctx, 600*time.Millisecond)
		}
		return nil
	}
	s.add(n, "big")
	s.start(c)
	s.dequeued(n)
	slow.Store(true)
	s.sleep(4 * time.Second)
	start := time.Now()
	s.add(newcomers, "small")
	s.add(newcomers, "bystander")
	end := s.finish(2*newcomers, 0, "small", "bystander")
	return []figure{reading{"the newcomers finish in", end.Sub(start).Seconds(), seconds}.atMost(4)}
}

// busyWorkers watches five rounds of the long jobs. Slots come free once in a
// round, so a job that gets its turn starts within one.
func busyWorkers(s *scene) []figure {
	const n, slots, length = 300, 4, 2 * time.Second
	var started order
	c := perSecond(10, 1, slots)
	c.gates = exceptBystanders
	c.job = func(ctx context.Context, task *asynq.Task) error {
		if task.Type() != job {
			return sleep(ctx, length)
		}
		started.note(task)
		return nil
	}
	for i := range n {
		s.addNumbered(job, i)
	}
	s.start(c)
	s.dequeued(n)
	from := time.Now()
	s.add(200, "bystander")
	s.sleep(5 * length)
	to := time.Now()
	early, late := started.displaced(2 * slots)
	return []figure{
		reading{"longest without a throttled start", s.started(job).longestGap(from, to).Seconds(), seconds}.atMost(2.5),
		reading{"starts over 8 places from their turn", float64(early + late), whole}.exactly(0),
		reading{"throttled starts", float64(s.started(job).between(from, to)), whole}.plain(),
		reading{"unthrottled starts", float64(s.started("bystander").between(from, to)), whole}.plain(),
	}
}

func deleted(s *scene) []figure {
	const rate, newcomers = 20, 20
	n := s.scaled(3000)
	s.add(n, job)
	s.start(perSecond(rate, 1, 10))
	s.dequeued(n)
	s.await(0, func() bool {
		_, retryErr := s.inspector.DeleteAllRetryTasks(defaultQueue)
		_, pendingErr := s.inspector.DeleteAllPendingTasks(defaultQueue)
		s.check(errors.Join(retryErr, pendingErr))
		return s.queue().Size == 0
	})
	start := time.Now()
	s.add(newcomers, "new")
	end := s.finish(newcomers, 5*time.Second, "new")
	return []figure{reading{"they finish in", end.Sub(start).Seconds(), seconds}.atMost(5)}
}

// priority sends three such jobs, at different points of the window. The worker
// has one slot, so that handlers start in the order of their permits.
func priority(s *scene) []figure {
	const n = 200
	s.add(n, job)
	c := perSecond(10, 1, 1)
	c.queues, c.strict = map[string]int{"critical": 2, defaultQueue: 1}, true
	s.start(c)
	s.dequeued(n)
	overtaken, longest := 0, time.Duration(0)
	for _, pause := range []time.Duration{100, 400, 700} {
		s.sleep(pause * time.Millisecond)
		enqueued, started := s.single("urgent", asynq.Queue("critical"))
		overtaken, longest = max(overtaken, s.started(job).between(enqueued, started)), max(longest, started.Sub(enqueued))
	}
	return []figure{
		reading{"most low jobs that start while it waits", float64(overtaken), whole}.exactly(0),
		reading{"its longest wait", longest.Seconds(), seconds}.plain(),
	}
}

const (
	stuck     = "stuck"
	stuckJobs = 500
	stuckRate = 50
)

// behindStuck lines up the stuck jobs, which the caller has enqueued, and then
// healthy ones with the same key. After jam has made the first unable to run, it
// opens the limiter and measures from that moment.
func (s *scene) behindStuck(c crew, jam func(*worker)) []figure {
	const n = 300
	resume := s.hold(c)
	s.add(n, job)
	w := s.start(c)
	s.settled()
	inLine := s.dequeues.Load() - n // on a slow machine, some expire first
	jam(w)
	start := resume()
	end := s.finish(n, atRate(n, stuckRate), job)
	return []figure{
		s.started(job).quotaUsed(stuckRate, stuckRate, start, end).atLeast(0.8),
		reading{"stuck jobs that ran", float64(len(s.started(stuck))), whole}.exactly(0),
		reading{"stuck jobs that were in line", float64(inLine), whole}.plain(),
	}
}

func behindPausedQueue(s *scene) []figure {
	s.add(stuckJobs, stuck, asynq.Queue(stuck))
	c := perSecond(stuckRate, 2, 10)
	c.queues = map[string]int{stuck: 1, defaultQueue: 1}
	return s.behindStuck(c, func(*worker) { s.check(s.inspector.PauseQueue(stuck)) })
}

func behindOpenCircuit(s *scene) []figure {
	s.add(stuckJobs, stuck)
	c := perSecond(stuckRate, 2, 10)
	c.gates = func(w *worker) gates { return gates{only(stuck, w.circuit()), w.limit(api)} }
	return s.behindStuck(c, func(w *worker) {
		s.openCircuit(w, time.Hour)
		s.sleep(100 * time.Millisecond) // a busy worker obeys within 50 ms
	})
}

func behindExpiredJobs(s *scene) []figure {
	deadline := time.Now().Add(3 * time.Second).Truncate(time.Second) // asynq keeps whole seconds
	s.add(stuckJobs, stuck, asynq.Deadline(deadline), asynq.MaxRetry(0))
	return s.behindStuck(perSecond(stuckRate, 2, 10), func(*worker) { s.sleep(time.Until(deadline)) })
}
