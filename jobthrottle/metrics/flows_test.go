package metrics_test

import (
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/require"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/throttletest"
)

func TestFlowsAreCounted(t *testing.T) {
	th := throttletest.New(t).Throttler(quiet)
	g := newTarget(t, th)
	task, capped := asynq.NewTask("job", nil), jobthrottle.Flow{Limiter: "api", MaxBacklog: 1}
	_, err := th.Producer().EnqueueAll(t.Context(), []jobthrottle.Job{
		{Task: task, Flow: jobthrottle.Flow{Sequence: "a"}},
		{Task: task, Flow: jobthrottle.Flow{Sequence: "b"}},
		{Task: task, Flow: jobthrottle.Flow{Debounce: jobthrottle.Debounce{Key: "k", Wait: time.Hour}}},
		{Task: task, Flow: capped},
		{Task: task, Flow: capped},
	})
	require.ErrorIs(t, err, jobthrottle.ErrBacklogFull)
	g.await(map[string]float64{
		`sequences{queue="default"}`: 2, `halted_sequences{queue="default"}`: 0, `debounces{queue="default"}`: 1,
		`refused_enqueues_total{name="api"}`: 1,
	})
}
