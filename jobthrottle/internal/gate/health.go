package gate

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/clock"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/quiet"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// Health follows whether Redis answers.
type Health struct {
	log   *quiet.Log
	clock clock.Clock
	// The first and the latest failure of an outage, in Unix nanoseconds.
	downSince, failedAt atomic.Int64
	rejected            atomic.Bool // the latest failure was a store.Rejection
}

func (h *Health) note(err error) {
	if err == nil {
		if h.downSince.Load() != 0 && !h.FailedLately() && h.downSince.Swap(0) != 0 && !h.rejected.Load() {
			h.log.Sometimes(slog.LevelInfo, "jobthrottle: Redis answers again")
		}
		return
	}
	h.failedAt.Store(h.clock.Now().UnixNano())
	h.downSince.CompareAndSwap(0, h.failedAt.Load())
	rejection := store.Rejected(err)
	if h.rejected.Store(rejection != ""); rejection != "" {
		h.log.Sometimes(slog.LevelError, "jobthrottle: "+string(rejection)+"; the jobs that meet this are released until it is mended", "error", err)
	} else {
		h.log.Sometimes(slog.LevelError, "jobthrottle: Redis failed; jobs are released until it answers", "error", err)
	}
}

// FailedSince reports whether a call has failed at or after t.
func (h *Health) FailedSince(t time.Time) bool { return h.failedAt.Load() >= t.UnixNano() }

// FailedLately reports whether an outage may still be on. One answer does not end
// it, since a full Redis answers reads.
func (h *Health) FailedLately() bool { return h.FailedSince(h.clock.Now().Add(-3 * time.Second)) }

// DownFor returns how long Redis has been failing.
func (h *Health) DownFor() time.Duration {
	if since := h.downSince.Load(); since != 0 {
		return h.clock.Now().Sub(time.Unix(0, since))
	}
	return 0
}
