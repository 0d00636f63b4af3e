package jobthrottle_test

import (
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
	"github.com/jobthrottle/asynqthrottle/ratelimited"
)

func TestADropSurvivesMiddlewareThatFlattensErrors(t *testing.T) {
	tell(t, func(t *testing.T, s *story) {
		th := s.process(jobthrottle.PerHour(1))
		s.serve(th, asynq.Config{Concurrency: 1}, flattening(limited(th, "api", s.job(nil), ratelimited.Drop())))
		s.add("a", 2)
		for range 2 { // the second needs the first one's lock
			s.add("b", 1, asynq.MaxRetry(5), asynq.Unique(time.Hour))
			s.await(1, 0)
		}
		assert.EqualValues(t, 4, s.dequeues.Load())
		s.costNothing()
	})
}

func TestAnArchivalSurvivesMiddlewareThatFlattensErrors(t *testing.T) {
	tell(t, func(t *testing.T, s *story) {
		th := s.process(jobthrottle.PerHour(1))
		s.serve(th, asynq.Config{}, flattening(limited(th, "api", s.job(nil), ratelimited.Cost(2))))
		s.add("a", 1, asynq.MaxRetry(5))
		eventually(t, "it is archived", func() bool { return s.count("archived") == 1 })
		assert.Contains(t, s.task("a-0").LastErr, jobthrottle.ErrCostTooHigh.Error())
		assert.Len(t, s.errorsHeard(), 1)
	})
}

func TestAJobWhoseDeadlinePassesInLineIsArchivedOnce(t *testing.T) {
	tell(t, func(t *testing.T, s *story) {
		s.worker(1, jobthrottle.PerHour(1))
		s.add("first", 1)
		s.await(1, 0)
		s.add("late", 1, asynq.MaxRetry(5), asynq.Deadline(time.Now().Add(3*time.Second)))
		eventually(t, "it is archived", func() bool { return s.count("archived") == 1 })
		assert.Equal(t, `context deadline exceeded: the task's Deadline passed while it waited for limiter "api"`, s.task("late-0").LastErr)
		assert.Len(t, s.errorsHeard(), 1)
	})
}
