package jobthrottle

import (
	"context"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/inspect"
)

// Admin reads statistics and makes live changes. It knows the limiters and
// circuits that any process has published in the last day, so a Throttler with
// no definitions of its own can operate them all; any other name is [ErrUndefined].
//
// Changes are kept in Redis. Every process obeys them at once, or within 50 ms
// if it is very busy, and after a restart. A span may be [Forever]. A key may be
// given as it is shown, hashed, in a status.
type Admin struct{ fleet *inspect.Fleet }

// Admin returns the Throttler's Admin.
func (t *Throttler) Admin() *Admin {
	return &Admin{&inspect.Fleet{Catalog: t.catalog, Queues: t.host.Queues}}
}

// Override gives one of a limiter's limits another count, for every key, for a
// span. What was spent is kept, and waiting jobs are looked at again. limit is a
// [LimitStatus.ID], or empty if the limiter has only one.
func (a *Admin) Override(ctx context.Context, name, limit string, count int, span time.Duration, reason string) error {
	return a.fleet.Override(ctx, name, limit, int64(count), span, reason)
}

// ClearOverride ends the override of a limit or, if limit is empty, all of the
// limiter's. That includes those of limits that it no longer has, which are
// hidden and would apply again if the limits came back.
func (a *Admin) ClearOverride(ctx context.Context, name, limit string) error {
	return a.fleet.ClearOverride(ctx, name, limit)
}

// Pause refuses every key of a limiter for a span. Its jobs wait in line. It
// never shortens a pause; resume first for that.
func (a *Admin) Pause(ctx context.Context, name string, span time.Duration, reason string) error {
	return a.fleet.Pause(ctx, name, span, reason)
}

// Resume ends a limiter's pause. Keys that were paused on their own stay so.
func (a *Admin) Resume(ctx context.Context, name string) error {
	return a.fleet.Resume(ctx, name)
}

// PauseKey is [Admin.Pause] for one key.
func (a *Admin) PauseKey(ctx context.Context, name, key string, span time.Duration, reason string) error {
	return a.fleet.PauseKey(ctx, name, key, span, reason)
}

// ResumeKey ends a key's pause.
func (a *Admin) ResumeKey(ctx context.Context, name, key string) error {
	return a.fleet.ResumeKey(ctx, name, key)
}

// ResetKey forgets what a key has spent under its own limits or, for the empty
// key, what was spent overall. It is [ErrInvalidArgument] if there is no such
// limit. Concurrency slots and manual balances are kept.
func (a *Admin) ResetKey(ctx context.Context, name, key string) error {
	return a.fleet.ResetKey(ctx, name, key)
}

// OpenCircuit opens a circuit for a span, or for its decay if that is 0. A probe
// then decides, as usual. The empty key opens it for every key; a split circuit
// then closes with no probe. Any other key holds jobs only if the circuit is split.
func (a *Admin) OpenCircuit(ctx context.Context, name, key string, span time.Duration, reason string) error {
	return a.fleet.OpenCircuit(ctx, name, key, span, reason)
}

// CloseCircuit closes a circuit for a key, and clears that key's failures. The
// empty key also closes it for every key for which it is not closed.
func (a *Admin) CloseCircuit(ctx context.Context, name, key string) error {
	return a.fleet.CloseCircuit(ctx, name, key)
}
