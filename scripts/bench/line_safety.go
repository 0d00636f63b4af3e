package main

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
)

// These rows ask whether throttling loses a job, or runs one twice.

// lastAttempt takes its figures from asynq's own records.
func lastAttempt(s *scene) []figure {
	const rate, n = 100, 400
	id := func(i int) string { return "order-" + strconv.Itoa(i) }
	for i := range n {
		s.addNumbered(job, i, asynq.TaskID(id(i)), asynq.MaxRetry(0), asynq.Unique(time.Hour), asynq.Retention(time.Hour))
	}
	s.start(perSecond(rate, 3, 10))
	var q asynq.QueueInfo
	s.await(atRate(n, rate), func() bool {
		s.sleep(100 * time.Millisecond)
		q = s.queue()
		return q.Completed+q.Archived >= n
	})
	kept := 0
	for i := range n {
		if info, err := s.inspector.GetTaskInfo(defaultQueue, id(i)); err == nil && info.State == asynq.TaskStateCompleted {
			kept++
		}
	}
	return []figure{
		reading{"completed under their own IDs", float64(kept), whole}.exactly(n),
		reading{"archived", float64(q.Archived), whole}.exactly(0),
		reading{"failed", float64(q.FailedTotal), whole}.exactly(0),
	}
}

// longJobs has each long job refused for a slot that is freed at that moment, so
// that the same server gets it again while its first delivery is being torn down.
// It polls every millisecond to that end. If asynq then stopped renewing the
// lease, it would cancel the job after 30 s and later run it again.
func longJobs(s *scene) []figure {
	const n, length = 100, 40 * time.Second
	released := make(chan struct{}, n)
	var cancelled atomic.Int64
	s.start(crew{
		workers: 1, slots: n + 10, poll: time.Millisecond,
		limiters: limiters{api: {jobthrottle.Concurrent(1).PerKey()}},
		gates: func(w *worker) gates {
			return gates{onRelease(func() { released <- struct{}{} }), w.limit(api, keyIsPayload)}
		},
		job: func(ctx context.Context, task *asynq.Task) error {
			if task.Type() == "holder" {
				select {
				case <-released:
				case <-s.ctx.Done():
				}
				return nil
			}
			err := sleep(ctx, length)
			if err != nil {
				cancelled.Add(1)
			}
			return err
		},
	})
	var waits []time.Duration
	for i := 0; i < n && !s.cutOff; i++ {
		s.addNumbered("holder", i)
		s.await(0, func() bool { return len(s.started("holder")) > i })
		s.addNumbered(job, i)
		freed := s.finish(i+1, 0, "holder")
		s.await(0, func() bool { return len(s.started(job)) > i })
		waits = append(waits, s.started(job)[i:].first().Sub(freed))
	}
	s.finish(n, length, job)
	return []figure{
		reading{"cancelled for a lost lease", float64(cancelled.Load()), whole}.exactly(0),
		reading{"starts", float64(len(s.started(job))), whole}.exactly(n),
		reading{"quickest from release to start", quantile(waits, 0.01).Seconds(), milliseconds}.plain(),
	}
}

func onRelease(f func()) asynq.MiddlewareFunc {
	return func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			err := next.ProcessTask(ctx, task)
			if jobthrottle.IsReleased(err) {
				f()
			}
			return err
		})
	}
}
