package main

import (
	"context"
	"strconv"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
)

// These rows ask what it costs when nothing happens.

// commandRate counts what Redis runs, inside scripts too, over one cycle of all
// the worker's timers: ours publish every 30 s, and asynq's repeat within 15 s.
func (s *scene) commandRate() reading {
	span := 30 * time.Second
	if s.recipe {
		span = 15 * time.Second
	}
	s.sleep(3 * time.Second) // the last statistics go out
	before, err := s.stat(s.ctx, "stats", "total_commands_processed")
	s.check(err)
	s.sleep(span)
	after, err := s.stat(s.ctx, "stats", "total_commands_processed")
	s.check(err)
	return reading{"Redis commands a second", (after - before) / span.Seconds(), decimal}
}

func idleQueues(s *scene) []figure {
	c := perSecond(100, 1, 10)
	c.queues, c.lazy = map[string]int{"critical": 6, defaultQueue: 3, "low": 1}, true
	if s.recipe {
		c.gates = noGates
	}
	s.start(c)
	rate := s.commandRate()
	var longest time.Duration
	for queue := range c.queues {
		enqueued, started := s.single(job, asynq.Queue(queue))
		longest = max(longest, started.Sub(enqueued))
		s.sleep(700 * time.Millisecond)
	}
	return []figure{rate.atMostTimes(2), reading{"slowest start of a new job", longest.Seconds(), milliseconds}.atMost(0.05)}
}

// twoJobsAtEach starts a worker with n limiters of a quota, and two jobs for each.
func (s *scene) twoJobsAtEach(n int, q quota) (names []string) {
	c := crew{workers: 1, slots: 10, lazy: true}
	for i := range n {
		names = append(names, "api-"+strconv.Itoa(i))
		c.limit(names[i], q)
		s.add(2, names[i])
	}
	c.gates = func(w *worker) gates {
		types := map[string]gates{}
		for _, name := range names {
			types[name] = gates{w.limit(name)}
		}
		return gates{byType(types)}
	}
	s.start(c)
	return names
}

// idleLimiters lets a line form and drain at each limiter first.
func idleLimiters(s *scene) []figure {
	if s.recipe {
		s.start(crew{workers: 1, slots: 10, lazy: true, gates: noGates})
	} else {
		names := s.twoJobsAtEach(50, quota{1, time.Second})
		s.finish(2*len(names), time.Second, names...)
	}
	rate := s.commandRate().plain()
	rate.versus = func(ours, theirs float64) figure { return reading{"beyond asynq's", ours - theirs, decimal}.atMost(20) }
	return []figure{rate}
}

func waitingAnHour(n int) story {
	return func(s *scene) []figure {
		n := s.scaled(n)
		s.twoJobsAtEach(n, quota{1, time.Hour})
		s.parked(n)
		return []figure{s.commandRate().atMost(200)}
	}
}

var hourlyPerKey = []jobthrottle.Limit{jobthrottle.PerHour(1).PerKey()}

func withKeys(th *jobthrottle.Throttler) error {
	own := map[string][]jobthrottle.Limit{"vip": {jobthrottle.PerHour(100)}}
	return th.DefineAll(map[string]jobthrottle.Definition{api: {Limits: hourlyPerKey, Keys: own}})
}

func withFunc(th *jobthrottle.Throttler) error {
	return th.DefineFunc(api, func(context.Context, string) ([]jobthrottle.Limit, error) { return hourlyPerKey, nil })
}

func restarts(define func(*jobthrottle.Throttler) error) story {
	return func(s *scene) []figure {
		const n = 300
		c := crew{workers: 1, slots: 10, perKey: true, define: define}
		c.limit(api, quota{1, time.Hour})
		c.limiters = nil
		c.gates = func(w *worker) gates { return gates{w.limit(api, keyIsPayload)} }
		for i := range 2 * n {
			s.addNumbered(job, i%n)
		}
		w := s.start(c)
		s.finish(n, 0, job)
		s.parked(n)
		before := s.dequeues.Load()
		for range 3 {
			if w.server.Shutdown(); w.th != nil {
				s.check(w.th.Close())
			}
			w = s.start(c)
			s.sleep(2 * time.Second)
			s.settled()
		}
		return []figure{reading{"dequeues", float64(s.dequeues.Load() - before), whole}.exactly(0)}
	}
}

// passDay brings every time in a retry set a day closer.
var passDay = redis.NewScript(`
	for _, id in ipairs(redis.call('ZRANGE', KEYS[1], 0, -1)) do redis.call('ZINCRBY', KEYS[1], -86400, id) end
	return 0`)

// days stands in for each day by renewing the quota and moving asynq's retry times.
func days(s *scene) []figure {
	const daily, n = 20, 400
	c := crew{workers: 1, slots: 10}
	c.limit(api, quota{daily, 24 * time.Hour})
	s.add(n, job)
	w := s.start(c)
	for done := daily; ; done += daily {
		s.finish(done, 0, job)
		s.sleep(delayedTaskCheckInterval)
		s.settled()
		if done == n || s.cutOff || s.ctx.Err() != nil {
			return []figure{s.dequeuesEach(n).atMost(mostStacked)}
		}
		if s.recipe {
			s.check(s.admin.Del(s.ctx, "rate:"+api).Err())
		} else {
			s.check(w.th.Limiter(api).Reset(s.ctx, ""))
		}
		s.check(passDay.Run(s.ctx, s.admin, []string{queueKey("retry")}).Err())
	}
}
