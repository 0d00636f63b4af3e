package main

import (
	"time"

	"github.com/go-redis/redis_rate/v10"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
)

// These rows ask whether a backlog uses its quota, and no more, at little cost.

// backlog is 15 seconds' worth of jobs, enqueued before the workers start.
func backlog(rate int, least float64) story {
	return func(s *scene) []figure {
		n := rate * max(s.scaled(15), 2)
		s.add(n, job)
		s.start(perSecond(rate, 3, 10))
		end := s.finish(n, atRate(n, rate), job)
		starts := s.started(job)
		return []figure{
			s.dequeuesEach(n).atMost(mostDequeues),
			starts.quotaUsed(rate, rate, starts.first(), end).atLeast(least), starts.busiestSecond().atMost(float64(rate)),
		}
	}
}

// firstPass times the refusal of a burst. The peer is bare asynq, which runs it.
func firstPass(s *scene) []figure {
	n := s.scaled(30_000)
	s.add(n, job)
	c := perSecond(50, 1, workerSlots)
	if s.recipe {
		c.gates = noGates
	}
	start := time.Now()
	s.start(c)
	s.dequeued(n)
	// The last ones have yet to be parked or acknowledged.
	s.await(0, func() bool { return s.admin.Exists(s.ctx, queueKey("pending"), queueKey("active")).Val() == 0 })
	return []figure{reading{"until none is pending or active", time.Since(start).Seconds(), seconds}.atMostTimes(1)}
}

// concurrent takes slots used as the time in handlers, over three times the span
// from the first start to the last finish.
func concurrent(n int, length time.Duration, least float64) story {
	return func(s *scene) []figure {
		const slots = 3
		n := slots * s.scaled(n/slots)
		s.add(n, job)
		s.start(crew{workers: 3, slots: 10, limiters: limiters{api: {jobthrottle.Concurrent(slots)}}, job: taking(length)})
		span := s.finish(n, time.Duration(n)*length/slots, job).Sub(s.started(job).first())
		s.mu.Lock()
		defer s.mu.Unlock()
		return []figure{
			reading{"most at once", float64(s.peak), whole}.atMost(slots),
			reading{"slots used", s.busy.Seconds() / (slots * span.Seconds()), percent}.atLeast(least),
			s.dequeuesEach(n).atMost(mostDequeues),
		}
	}
}

// evenCrew admits one job at a time, evenly spaced.
func evenCrew(rate, slots int) crew {
	return crew{
		workers: 1, slots: slots, gates: exceptBystanders,
		limiters: limiters{api: {jobthrottle.PerSecond(rate).GCRA(1)}},
		rates:    map[string]redis_rate.Limit{api: {Rate: rate, Burst: 1, Period: time.Second}},
	}
}

func evenlySpaced(slots int) story {
	return func(s *scene) []figure {
		const rate, n = 100, 600
		s.add(n, job)
		s.start(evenCrew(rate, slots))
		s.dequeued(n)
		prompt, bystanders := s.bystanders(3 * time.Second)
		end := s.finish(n, atRate(n, rate)-3*time.Second, job)
		s.dequeues.Add(-bystanders)
		starts := s.started(job)
		return []figure{starts.quotaUsed(rate, 1, starts.first(), end).atLeast(0.9), prompt, s.dequeuesEach(n).plain()}
	}
}

// evenAndDistant watches a backlog for a while, from its first start.
func evenAndDistant(s *scene) []figure {
	const rate, span = 20, 8 * time.Second
	s.add(rate*10, job)
	s.start(evenCrew(rate, 10))
	s.finish(1, 0, job)
	s.sleep(span)
	starts := s.started(job)
	return []figure{starts.quotaUsed(rate, 1, starts.first(), time.Now()).atLeast(0.9)}
}
