package clock_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/clock"
)

func TestAMoveEndsANapAndOneThatWasAboutToBegin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, wake := clock.NewMovable(), make(chan struct{})
		nap := func(wake chan struct{}) time.Duration {
			start := c.Now()
			require.True(t, c.Nap(t.Context(), time.Hour, wake))
			return c.Now().Sub(start)
		}
		require.Equal(t, time.Hour, nap(wake))
		time.AfterFunc(time.Minute, c.Moved)
		require.Equal(t, time.Minute, nap(nil))
		require.Zero(t, nap(wake))
		require.Equal(t, time.Hour, nap(wake))
	})
}
