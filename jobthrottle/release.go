package jobthrottle

import (
	"errors"
	"time"

	"github.com/hibiken/asynq"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/fault"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/limit"
)

// release is the error by which a job is put back at no cost.
type release struct {
	// headline is all that asynqmon's narrow column is sure to show.
	headline string
	detail   string
	after    time.Duration
	cause    error // for errors.Is alone

	// A gate's release also says where the task waits.
	byGate  bool
	from    *delivery
	arrival int64
	seats   []asynqcompat.Seat
	bounced bool
}

func (r *release) Error() string {
	if r.detail == "" {
		return r.headline + ": waiting, not failed"
	}
	return r.headline + ": waiting, not failed. " + r.detail
}

func (r *release) Is(target error) bool {
	return r.byGate && target == ErrNotStarted || r.cause != nil && errors.Is(r.cause, target)
}

// Release returns the error by which a handler puts its own job back, to run
// again after a delay, rounded up to whole seconds. Under [Throttler.NewServer]
// that spends no retry and counts as no failure. The permits that the attempt
// took stay spent. The error may be wrapped.
func Release(after time.Duration) error {
	return &release{headline: "Released by handler", after: clampDelay(after)}
}

// ReleaseBecause is [Release] with a reason for asynqmon to show.
func ReleaseBecause(after time.Duration, reason string) error {
	return &release{headline: "Released to retry", detail: fault.Cause(reason), after: clampDelay(after)}
}

func clampDelay(d time.Duration) time.Duration { return min(max(d, 0), limit.MaxWindow) }

// IsReleased reports whether err puts a job back at no cost. An error that also
// matches asynq.SkipRetry or asynq.RevokeTask does not.
func IsReleased(err error) bool { return asRelease(err) != nil }

// isFinal reports whether err asks asynq not to run the task again.
func isFinal(err error) bool {
	return errors.Is(err, asynq.SkipRetry) || errors.Is(err, asynq.RevokeTask)
}

func asRelease(err error) *release {
	r, ok := errors.AsType[*release](err)
	if !ok || isFinal(err) {
		return nil
	}
	return r
}
