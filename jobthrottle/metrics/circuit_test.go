package metrics_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/throttletest"
)

func TestCountsACircuitsChanges(t *testing.T) {
	th := throttletest.New(t).Throttler(quiet)
	g := newTarget(t, th)
	circuit, err := th.Circuit("crm", 1, time.Hour)
	require.NoError(t, err)
	permit, err := circuit.Admit(t.Context(), "")
	require.NoError(t, err)
	permit.Done(jobthrottle.Failure)
	g.await(map[string]float64{`circuit_changes_total{name="crm",state="open"}`: 1, `circuit_changes_total{name="crm",state="closed"}`: 0})
}
