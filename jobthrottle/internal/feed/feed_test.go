package feed_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/feed"
)

const roundTrip = 10 * time.Millisecond

// queue is a source whose tasks are numbers, a round trip away.
type queue struct {
	mu      sync.Mutex
	pending []int
	calls   [][2]int // of each: how many tasks had changed, and how many were wanted
	down    bool
}

func (q *queue) Exchange(_ context.Context, changed []int, want int) (feed.Reply[int], error) {
	time.Sleep(roundTrip)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calls = append(q.calls, [2]int{len(changed), want})
	if q.down {
		return feed.Reply[int]{Unwritten: changed}, errors.New("down")
	}
	n := min(want, len(q.pending))
	taken := q.pending[:n]
	q.pending = q.pending[n:]
	return feed.Reply[int]{Taken: taken, Drained: n < want}, nil
}

func (*queue) Wait(ctx context.Context) { <-ctx.Done() }

func (q *queue) made() [][2]int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clone(q.calls)
}

// start returns a feed of queues in falling priority, and the tasks that it puts back.
func start(t *testing.T, slots int, strict bool, queues ...*queue) (*feed.Feed[int], chan int) {
	back := make(chan int, slots)
	cfg := feed.Config[int]{Slots: slots, Strict: strict, Ready: func(int, bool) bool { return true }, PutBack: func(task int) { back <- task }}
	for i, q := range queues {
		cfg.Queues = append(cfg.Queues, feed.Queue[int]{Source: q, Priority: len(queues) - i, Served: func() {}})
	}
	f := feed.Start(cfg)
	t.Cleanup(f.Close)
	return f, back
}

func next(t *testing.T, f *feed.Feed[int]) int {
	task, ok, err := f.Next(time.Second)
	require.NoError(t, err)
	require.True(t, ok)
	return task
}

func TestALoneEndGoesAtOnceAndLaterOnesShareACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &queue{pending: []int{0, 1, 2, 3, 4, 5, 6, 7, 8}}
		f, _ := start(t, 4, false, q)
		for i := range 4 {
			assert.Equal(t, i, next(t, f))
		}
		for i := range 4 {
			f.Changed(0, i, true)
			time.Sleep(time.Millisecond)
		}
		time.Sleep(2 * roundTrip)
		assert.Equal(t, [][2]int{{0, 4}, {1, 1}, {3, 3}}, q.made())
	})
}

func TestTasksGoBackWhenTheServerStopsAskingUnannounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &queue{pending: []int{0, 1, 2, 3}}
		f, back := start(t, 3, false, q)
		next(t, f)
		assert.Equal(t, []int{2, 1}, []int{<-back, <-back})

		f.Changed(0, 0, true)
		time.Sleep(time.Minute)
		assert.Equal(t, [][2]int{{0, 3}, {1, 0}}, q.made(), "it takes no more")
		f.Release(0)
		assert.Equal(t, 3, next(t, f), "until it is asked")
	})
}

func TestAQueueThatIsDownHoldsUpOnlyThoseStrictlyBelowIt(t *testing.T) {
	for _, strict := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			top := &queue{}
			f, _ := start(t, 1, strict, top, &queue{down: true}, &queue{pending: []int{7}})
			got := false
			for until := time.Now().Add(time.Minute); !got && time.Now().Before(until); {
				_, got, _ = f.Next(time.Second)
			}
			assert.Equal(t, !strict, got)
			assert.LessOrEqual(t, len(top.made()), 1, "an empty queue is not asked again and again")
		})
	}
}
