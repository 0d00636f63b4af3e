package monitor_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/throttletest"
)

func TestACircuitShowsItsPolicy(t *testing.T) {
	t.Parallel()
	s := newSite(t, throttletest.New(t))
	circuit, err := s.th.CircuitWith("crm", 1, time.Minute, jobthrottle.CircuitPolicy{Ratio: 0.4, Probes: 3})
	require.NoError(t, err)
	call := func(outcome jobthrottle.Outcome) {
		permit, err := circuit.Admit(t.Context(), "")
		require.NoError(t, err)
		permit.Done(outcome)
	}
	call(jobthrottle.Success)
	require.Contains(t, s.shows("/circuit?name=crm", "Successes 1"), "failures must be 40% of outcomes, closes after 3 probes")
	call(jobthrottle.Failure)
	s.Advance(time.Minute)
	call(jobthrottle.Success)
	s.shows("/circuit?name=crm", "Probes passed 1 of 3")
}
