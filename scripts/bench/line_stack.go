package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
)

// These rows ask how jobs fare that need several gates.

func crossed(s *scene) []figure {
	const tight, loose, n = 20, 50, 160
	for range n / 2 {
		s.add(1, "a-then-b")
		s.add(1, "b-then-a")
	}
	c := crew{workers: 2, slots: 10, gates: func(w *worker) gates {
		return gates{only("a-then-b", w.limit("a"), w.limit("b")), only("b-then-a", w.limit("b"), w.limit("a"))}
	}}
	c.limit("a", quota{tight, time.Second})
	c.limit("b", quota{loose, time.Second})
	s.start(c)
	end := s.finish(n, atRate(n, tight), "a-then-b", "b-then-a")
	starts := s.started("a-then-b", "b-then-a")
	return []figure{
		starts.quotaUsed(tight, tight, starts.first(), end).atLeast(0.8),
		starts.busiestSecond().atMost(tight), s.dequeuesEach(n).plain(),
	}
}

func threeGates(s *scene) []figure {
	const rate, slots, n = 20, 4, 300
	var started order
	for i := range n {
		s.addNumbered(job, i)
	}
	c := perSecond(rate, 2, 10)
	c.limiters["slots"] = []jobthrottle.Limit{jobthrottle.Concurrent(slots)}
	c.gates = func(w *worker) gates { return gates{w.circuit(), w.limit(api), w.limit("slots")} }
	c.job = func(ctx context.Context, task *asynq.Task) error {
		started.note(task)
		return sleep(ctx, 150*time.Millisecond)
	}
	s.start(c)
	end := s.finish(n, atRate(n, rate), job)
	starts := s.started(job)
	_, late := started.displaced(20)
	s.mu.Lock()
	defer s.mu.Unlock()
	return []figure{
		s.dequeuesEach(n).atMost(mostStacked),
		reading{"starts over 20 places late", float64(late), whole}.exactly(0),
		starts.busiestSecond().atMost(rate), reading{"most at once", float64(s.peak), whole}.atMost(slots),
		starts.quotaUsed(rate, rate, starts.first(), end).plain(),
	}
}

// saturated gives each limiter a backlog of its own, out of phase with the others,
// and then adds jobs that need all the limiters. Those are a second key at each,
// so their share is half of the tightest. It watches whole windows of each.
func saturated(quotas ...quota) story {
	const span, all = 9 * time.Second, "all"
	return func(s *scene) []figure {
		c, names, share := crew{workers: 2, slots: 10}, make([]string, len(quotas)), math.Inf(1)
		permits := func(q quota) float64 { return float64(q.count) * float64(span) / float64(q.window) }
		for i, q := range quotas {
			names[i], share = fmt.Sprintf("%d in %v", q.count, q.window), min(share, permits(q)/2)
			c.limit(names[i], q)
		}
		c.gates = func(w *worker) gates {
			types := map[string]gates{}
			for _, name := range names {
				types[name] = gates{w.limit(name, keyIsType)}
				types[all] = slices.Concat(types[all], types[name])
			}
			return gates{byType(types)}
		}
		s.start(c)
		for i, q := range quotas {
			s.add(int(2*permits(q)), names[i])
			s.sleep(q.window * 3 / 7)
		}
		s.add(int(3*share), all)
		s.sleep(time.Second)
		from := time.Now()
		s.sleep(span)
		starts := func(kinds ...string) float64 { return float64(s.started(kinds...).between(from, from.Add(span))) }
		figures := []figure{reading{"jobs that need all, of a key's share", starts(all) / share, percent}.atLeast(0.85)}
		for i, q := range quotas {
			figures = append(figures, reading{"quota used at " + names[i], starts(all, names[i]) / permits(q), percent}.atLeast(0.9))
		}
		return figures
	}
}
