package main

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	manyCallers = 64
	manyKeys    = 10_000
)

// allowAlone holds one caller's rate against a multiple of a peer's.
func allowAlone(peer string, bound float64) trial {
	return func(ctx context.Context, b *bench, a algorithm) ([]figure, error) {
		scores, err := b.allowContest(ctx, a, 1, 1)
		if err != nil {
			return nil, err
		}
		scores = slices.DeleteFunc(scores, func(s score) bool { return s.name != ourName && s.name != peer })
		// The bound leaves room for the statistics, which go out every few seconds.
		figures := append(rates("decisions/s", scores), reading{"round trips for each", scores[0].trips, decimal}.atMost(1.01))
		if b.peers {
			figures = append(figures, scores[0].versus(scores[1]).atLeast(bound))
		}
		return figures, nil
	}
}

func allowOneKey(ctx context.Context, b *bench, a algorithm) ([]figure, error) {
	scores, err := b.allowContest(ctx, a, manyCallers, 1)
	if err != nil {
		return nil, err
	}
	figures := rates("decisions/s", scores)
	if b.peers {
		figures = append(figures, scores[0].versus(scores[1]).atLeast(5))
		for _, peer := range scores[2:] {
			figures = append(figures, scores[0].versus(peer).above(1))
		}
	}
	return figures, nil
}

func allowManyKeys(ctx context.Context, b *bench, a algorithm) ([]figure, error) {
	scores, err := b.allowContest(ctx, a, manyCallers, b.scaled(manyKeys))
	if err != nil {
		return nil, err
	}
	figures := rates("decisions/s", scores)
	if b.peers {
		figures = append(figures, scores[0].versus(scores[1]).atLeast(3))
	}
	return figures, nil
}

// tenTimesTheKeys uses a limit that refills so slowly that every key stays in
// Redis throughout. Under the roomy one, a GCRA key expires at once.
func tenTimesTheKeys(ctx context.Context, b *bench, a algorithm) ([]figure, error) {
	var contestants []contestant
	for db, n := range []int{b.scaled(manyKeys), 10 * b.scaled(manyKeys)} {
		c, keys := b.client(db), keyNames(n)
		decide, err := b.ours(a).open(c, quota{100_000, 365 * 24 * time.Hour})
		if err != nil {
			return nil, err
		}
		if err := decide.once(ctx, n, func(i int) string { return keys[i] }); err != nil {
			return nil, err
		}
		contestants = append(contestants, b.callers(whole(float64(n))+" keys", c, decide, manyCallers, keys))
	}
	scores, err := b.contest(ctx, contestants)
	if err != nil {
		return nil, err
	}
	return growth(scores[0], scores[1]), nil
}

// ours counts for each key, as the peers do.
func (b *bench) ours(a algorithm) library {
	return library{ourName, func(c *client, q quota) (decider, error) {
		th, err := b.throttler(c, limiters{api: {a.limit(q).PerKey()}})
		if err != nil {
			return nil, err
		}
		l := th.Limiter(api)
		return func(ctx context.Context, key string) (bool, error) {
			d, err := l.Allow(ctx, key)
			return d.Allowed, err
		}, nil
	}}
}

// once makes n decisions, as fast as it can.
func (decide decider) once(ctx context.Context, n int, key func(i int) string) error {
	return each(manyCallers, n, func(i int) error {
		_, err := decide(ctx, key(i))
		return err
	})
}

// allowContest returns our score, and then the peers'.
func (b *bench) allowContest(ctx context.Context, a algorithm, callers, keys int) ([]score, error) {
	libraries := []library{b.ours(a)}
	if b.peers {
		libraries = append(libraries, peerLibraries()...)
	}
	var contestants []contestant
	for db, l := range libraries {
		c := b.client(db)
		decide, err := l.open(c, roomy())
		if err != nil {
			return nil, err
		}
		contestants = append(contestants, b.callers(l.name, c, decide, callers, keyNames(keys)))
	}
	return b.contest(ctx, contestants)
}

func keyNames(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = "user-" + strconv.Itoa(i)
	}
	return keys
}

// callers is n goroutines that each decide without a pause, walking through the
// keys from places that are evenly spread. Their context can be cancelled, as a
// request's can.
func (b *bench) callers(name string, c *client, decide decider, n int, keys []string) contestant {
	type caller struct {
		round
		next int
	}
	all := make([]caller, n)
	for i := range all {
		all[i].next = i * len(keys) / n
	}
	return contestant{name: name, client: c, play: func(ctx context.Context) (round, error) {
		var wg sync.WaitGroup
		start := time.Now()
		for i := range all {
			wg.Go(func() {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				me := caller{round{latencies: all[i].latencies[:0]}, all[i].next}
				for at := time.Since(start); at < b.round || len(me.latencies) == 0; me.next++ {
					if allowed, err := decide(ctx, keys[me.next%len(keys)]); err != nil || !allowed {
						me.failed++
					}
					now := time.Since(start)
					me.latencies, at = append(me.latencies, now-at), now
				}
				all[i] = me
			})
		}
		wg.Wait()
		total := round{took: time.Since(start)}
		parts := make([][]time.Duration, n)
		for i, me := range all {
			parts[i] = me.latencies
			total.failed += me.failed
		}
		total.latencies = slices.Concat(parts...)
		return total, ctx.Err()
	}}
}
