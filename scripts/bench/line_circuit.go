package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/jobthrottle/asynqthrottle/throttlesexceptions"
)

const upstream = "upstream"

// circuit is the gate of the circuit named upstream. A failed job is retried
// after a second, in place of asynq's 15 or more.
func (w *worker) circuit() asynq.MiddlewareFunc {
	return throttlesexceptions.New(w.th, 5, 2*time.Second, throttlesexceptions.Name(upstream), throttlesexceptions.Backoff(time.Second))
}

func (s *scene) openCircuit(w *worker, span time.Duration) {
	s.operate(func() error { return w.th.Admin().OpenCircuit(s.ctx, upstream, "", span, "benchmark") })
}

// recovery has a probe close the circuit. A stampede would show as starts over
// the limit, or as more dequeues than one wait accounts for.
func recovery(s *scene) []figure {
	const rate, n = 50, 400
	c := perSecond(rate, 3, 10)
	c.gates = func(w *worker) gates { return gates{w.circuit(), w.limit(api)} }
	s.openCircuit(s.start(c), 2*time.Second)
	s.add(n, job)
	end := s.finish(n, 2*time.Second+atRate(n, rate), job)
	starts := s.started(job)
	return []figure{
		starts.busiestSecond().atMost(rate),
		starts.quotaUsed(rate, rate, starts.first(), end).atLeast(0.8),
		s.dequeuesEach(n).atMost(mostStacked),
	}
}

// outage begins at the 100th call, when every slot is busy. A call takes 10 ms.
func outage(s *scene) []figure {
	const n, length = 300, 9 * time.Second
	var mu sync.Mutex
	var calls, failed int
	var over time.Time
	call := func() error {
		mu.Lock()
		defer mu.Unlock()
		if calls++; calls == 100 {
			over = time.Now().Add(length)
		}
		if time.Now().Before(over) {
			failed++
			return errors.New("503 Service Unavailable")
		}
		return nil
	}
	s.add(n, job)
	s.start(crew{
		workers: 2, slots: 4, gates: func(w *worker) gates { return gates{w.circuit()} },
		job: func(ctx context.Context, _ *asynq.Task) error {
			return errors.Join(call(), sleep(ctx, 10*time.Millisecond))
		},
	})
	s.finish(n, length+3*time.Second, job)
	completed := len(s.started(job))
	mu.Lock()
	defer mu.Unlock()
	return []figure{
		reading{"calls into the outage", float64(failed), whole}.atMost(17),
		reading{"jobs completed", float64(completed - failed), whole}.exactly(n),
	}
}
