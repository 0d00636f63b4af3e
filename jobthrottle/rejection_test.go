package jobthrottle_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/throttletest"
)

// namesTheCause checks what a caller and the log are told of a failure that is no outage.
func namesTheCause(t *testing.T, s *story, th *jobthrottle.Throttler, cause string) {
	t.Helper()
	_, err := th.Limiter("api").Allow(t.Context(), "")
	require.ErrorIs(t, err, jobthrottle.ErrUnavailable)
	assert.True(t, strings.HasPrefix(err.Error(), "jobthrottle: "+cause+": "), err.Error())
	assert.Contains(t, s.log.String(), cause)
	assert.NotContains(t, s.log.String(), "until it answers")
}

func TestAFailureThatIsNoOutageIsNamedAndCostsNoJob(t *testing.T) {
	t.Parallel()
	const bucket = "jobthrottle:v1:{api}:sliding/1h"
	for cause, damage := range map[string]func(context.Context, *redis.Client) error{
		"Redis script failed":                 func(ctx context.Context, c *redis.Client) error { return c.Set(ctx, bucket, "junk", 0).Err() },
		"Redis holds a key of the wrong type": func(ctx context.Context, c *redis.Client) error { return c.SAdd(ctx, bucket, "junk").Err() },
	} {
		t.Run(cause, func(t *testing.T) {
			tell(t, func(t *testing.T, s *story) {
				th := s.process(jobthrottle.PerHour(9))
				require.NoError(t, damage(t.Context(), s.rdb))
				namesTheCause(t, s, th, cause)

				s.serve(th, asynq.Config{}, limited(th, "api", s.job(nil)))
				s.add("a", 1)
				s.await(0, 1)
				s.costNothing()
			})
		})
	}
}

func TestARefusalByAnACLIsNamed(t *testing.T) {
	t.Parallel()
	s := newStory(t, throttletest.NewServer(t))
	th := s.process(jobthrottle.PerHour(9))
	for _, denied := range []string{"-get", "-evalsha"} { // inside a script, and the script itself
		require.NoError(t, s.rdb.ACLSetUser(t.Context(), "default", "+@all", denied).Err())
		namesTheCause(t, s, th, "Redis denied access")
	}
}

func TestAFullRedisIsAnOutageEvenInsideAScript(t *testing.T) {
	t.Parallel()
	s := newStory(t, throttletest.NewServer(t))
	th := s.process(jobthrottle.Per(9, time.Hour))
	require.NoError(t, s.rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	_, err := th.Limiter("api").Allow(t.Context(), "")
	require.ErrorContains(t, err, "Redis is unavailable: ")
	assert.Contains(t, s.log.String(), "until it answers")
}
