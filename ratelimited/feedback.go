package ratelimited

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
)

type permitKey struct{}

// permitIn returns the permit of the innermost middleware around a handler, or nil.
func permitIn(ctx context.Context) *jobthrottle.Permit {
	permit, _ := ctx.Value(permitKey{}).(*jobthrottle.Permit)
	return permit
}

// PauseKey is for a handler that the upstream has told to wait. It pauses the
// job's key for d, on all workers, and returns the release for the handler to
// return, so the job comes back at no cost and in its place. The limiter is that of
// the innermost middleware. [jobthrottle.Permit.PushBack] has the details.
func PauseKey(ctx context.Context, d time.Duration) error {
	return permitIn(ctx).PushBack(ctx, d, false)
}

// PauseLimiter is [PauseKey] for every key of the limiter.
func PauseLimiter(ctx context.Context, d time.Duration) error {
	return permitIn(ctx).PushBack(ctx, d, true)
}

// Feedback says how to obey an upstream's responses. The zero value is ready to use.
type Feedback struct {
	// Default is the pause when Retry-After is missing or garbled. It is 10 s if unset.
	Default time.Duration
	// Max caps the pause. It is 1 h if unset.
	Max time.Duration
	// WholeLimiter pauses every key, not only the job's.
	WholeLimiter bool
}

// CheckResponse is [Feedback.Check] with the defaults.
func CheckResponse(ctx context.Context, resp *http.Response) error {
	return Feedback{}.Check(ctx, resp)
}

// Check returns nil unless resp is a 429, or a 503 with Retry-After. For those
// it calls [PauseKey] or [PauseLimiter], with Retry-After read as seconds or as
// a date, and returns the release. It does not touch the body.
func (f Feedback) Check(ctx context.Context, resp *http.Response) error {
	if resp == nil {
		return nil
	}
	told := resp.StatusCode == http.StatusServiceUnavailable && resp.Header.Get("Retry-After") != ""
	if resp.StatusCode != http.StatusTooManyRequests && !told {
		return nil
	}
	d, ok := retryAfter(resp.Header)
	if !ok {
		d = cmp.Or(max(f.Default, 0), 10*time.Second)
	}
	return permitIn(ctx).PushBack(ctx, min(d, cmp.Or(max(f.Max, 0), time.Hour)), f.WholeLimiter)
}

func retryAfter(h http.Header) (time.Duration, bool) {
	text := strings.TrimSpace(h.Get("Retry-After"))
	if text != "" && strings.Trim(text, "0123456789.") == "" { // some servers send fractions
		seconds, err := strconv.ParseFloat(text, 64)
		return time.Duration(min(seconds, 1e9) * float64(time.Second)), err == nil || errors.Is(err, strconv.ErrRange)
	}
	at, err := http.ParseTime(text)
	if err != nil {
		return 0, false
	}
	// The server's own Date keeps a difference between the clocks out of it.
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(at.Sub(now), 0), true
}
