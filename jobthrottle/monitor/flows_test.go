package monitor_test

import (
	"html"
	"net/http"
	"regexp"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/monitor"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/throttletest"
)

func TestSequencesAreShownResumedAndSkipped(t *testing.T) {
	t.Parallel()
	s := newSite(t, throttletest.New(t), monitor.AllowWrites())
	assert.Contains(t, words(s.get("/flows")), "No sequences or debounces")

	const name = `<b>order</b> 1&2`
	sequence := jobthrottle.Flow{Sequence: name, HaltOnArchive: true}
	_, err := s.th.Producer().EnqueueAll(t.Context(), []jobthrottle.Job{
		{Task: asynq.NewTask("pay", nil, asynq.TaskID("a&b")), Flow: sequence},
		{Task: asynq.NewTask("ship", nil), Flow: sequence},
		{Task: asynq.NewTask("index", nil), Flow: jobthrottle.Flow{Debounce: jobthrottle.Debounce{Key: "<doc>", Wait: time.Hour}}},
	})
	require.NoError(t, err)
	require.NoError(t, s.Inspector().ArchiveTask("default", "a&b"))
	assert.Contains(t, words(s.get("/flows")), name+" halted pay an operator")
	assert.Contains(t, words(s.get("/flows?queue=default&view=debounces")), "<doc> index – 1")

	press := func(do string) string {
		action := regexp.MustCompile(`action="(change\?do=` + do + `&[^"]*)"`).FindStringSubmatch(s.get("/flows"))
		require.NotNil(t, action)
		w := s.send(http.MethodPost, "/"+html.UnescapeString(action[1]), "")
		require.Equal(t, http.StatusSeeOther, w.Code, w.Body.String())
		return words(s.get("/" + w.Header().Get("Location")))
	}
	assert.Contains(t, press("resume-sequence"), name+" pay a free worker 2")
	assert.Contains(t, press("skip"), name+" ship a free worker 1")
	assert.Equal(t, http.StatusNotFound, s.send(http.MethodGet, "/flows?queue=default&sequence=other", "").Code)
}
