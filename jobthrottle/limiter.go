package jobthrottle

import (
	"context"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/call"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// Limiter is a named limiter. It always uses the name's latest definition.
//
// A key says who is asking, such as a tenant. It may be any text, or empty if no
// limit is per key; one of over 256 bytes is hashed.
type Limiter struct {
	th    *Throttler
	calls call.Limiter
}

// Limiter returns the limiter of that name. If the name is not defined when one
// of its methods is called, that method returns [ErrUndefined].
func (t *Throttler) Limiter(name string) *Limiter {
	return &Limiter{t, call.Limiter{Catalog: t.catalog, Name: name}}
}

// Defined reports whether this process has defined the limiter.
func (l *Limiter) Defined() bool { return l.th.catalog.Lookup(l.calls.Name) != nil }

// Decision is a limiter's answer. Its figures are those of the limit that
// refused the call or, if none did, of the one with the fewest permits left.
type Decision struct {
	Allowed bool
	// Limit is the most permits that can be had at once: the count, the burst or
	// the capacity. It is 0 if the key has no limits.
	Limit int
	// Remaining is how many can be had now. It is [math.MaxInt] if there are no limits.
	Remaining int
	// RetryAfter is how long a refused call should wait, which may be [Forever].
	// For a concurrency limit it is only a hint.
	RetryAfter time.Duration
	// ResetAfter is how long until the whole of Limit is available again. It may
	// count permits that concurrent calls took just after this one.
	ResetAfter time.Duration
	// Paused says that the limiter or the key is paused.
	Paused bool
}

func decided(r store.Reply, err error) (Decision, error) {
	if err != nil {
		return Decision{}, err
	}
	return newDecision(r), nil
}

func newDecision(r store.Reply) Decision {
	d := Decision{
		Allowed: r.Verdict == store.Admitted, Paused: r.Verdict == store.Paused,
		Remaining: int(call.Remaining(r)), RetryAfter: r.Wait, ResetAfter: r.Reset,
	}
	if r.Index >= 0 {
		d.Limit = int(r.Capacity)
	}
	return d
}

// Allow takes a permit if all of the limits have one, and otherwise takes
// nothing. A refusal is a Decision, not an error. While jobs wait for the same
// limiter, direct callers take turns with them as one more key.
//
// It returns [ErrNeedsPermit] if the limiter has a [Concurrent] limit.
func (l *Limiter) Allow(ctx context.Context, key string, opts ...CallOption) (Decision, error) {
	return decided(l.calls.Allow(ctx, key, callOptions(opts)))
}

// Peek says what [Limiter.Allow] or [Limiter.Acquire] would, and takes nothing.
func (l *Limiter) Peek(ctx context.Context, key string, opts ...CallOption) (Decision, error) {
	return decided(l.calls.Peek(ctx, key, callOptions(opts)))
}

// Acquire is [Limiter.Allow] for any limiter. The permit is nil if the call was
// refused; otherwise it holds its concurrency slots until [Permit.Done].
func (l *Limiter) Acquire(ctx context.Context, key string, opts ...CallOption) (*Permit, Decision, error) {
	permit, reply, err := l.calls.Acquire(ctx, key, callOptions(opts))
	d, err := decided(reply, err)
	return newPermit(permit), d, err
}

// Do runs f if the limiter allows it, and returns f's error. f's context ends
// if a concurrency slot is lost.
func (l *Limiter) Do(ctx context.Context, key string, f func(context.Context) error, opts ...CallOption) (Decision, error) {
	permit, d, err := l.Acquire(ctx, key, opts...)
	if permit == nil {
		return d, err
	}
	defer permit.Done(Neither)
	return d, f(permit.Context())
}
