package jobthrottle

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/clock"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/fault"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/limit"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

const (
	// longestPark is shorter than the life of a line's keys.
	longestPark = 24 * time.Hour

	bouncesBeforeHold = 3
	longestHold       = 5 * time.Minute
	grantLife         = 2 * time.Second
)

// refuse returns the error for a task that a gate has no permit for.
func (a *admission) refuse(reply store.Reply) error {
	r := &release{byGate: true, arrival: a.d.ticket.Arrival}
	r.headline, r.detail = a.explain(reply)
	switch {
	case a.Drop && reply.Verdict != store.Paused:
		return a.turnAway(Dropped, fault.Tag(fmt.Errorf("%s: dropped. %s", r.headline, r.detail), asynq.RevokeTask, ErrNotStarted, errDropped))
	case a.ReleaseAfter > 0:
		r.after = clampDelay(a.ReleaseAfter)
	case a.canStandInLine():
		r.after = safetyNet(reply, a.d.waited())
		r.arrival, r.seats = reply.Since, []asynqcompat.Seat{a.seat}
		if r.bounced = a.from != nil; r.bounced && a.bounce(reply) {
			r.seats = append(r.seats, *a.from)
		}
	default:
		r.after = spreadOut(reply, a.d.waited())
	}
	return a.turnAway(Released, r)
}

// safetyNet returns when a task in line comes back if nobody wakes it. That is
// well after its expected turn, since coming early costs a dequeue, and grows
// with the time waited, so that a bad estimate is not paid for often.
func safetyNet(reply store.Reply, waited time.Duration) time.Duration {
	eta := min(reply.ETA, longestPark)
	if reply.ETA == Forever {
		eta = 10*time.Minute + time.Duration(reply.Place)*10*time.Millisecond
	}
	return min(eta+eta/2+5*time.Second+min(waited, longestPark), longestPark)
}

// spreadOut returns the delay of a task that has no line to wait in.
// Nobody will wake it, so it soon looks again at what may be ended by hand.
func spreadOut(reply store.Reply, waited time.Duration) time.Duration {
	wait := reply.Wait
	if wait == Forever || reply.Verdict == store.Paused {
		wait = min(wait, time.Minute)
	}
	return min(wait, longestPark) + clock.Jitter(max(time.Second, min(wait, time.Minute), min(waited/2, 10*time.Minute)))
}

// bounce gives the task's grant back to the gate that woke it, and has the tasks
// that would follow it here rest. It reports whether that gate holds a grant
// for the task after all.
func (a *admission) bounce(reply store.Reply) bool {
	op := a.from.Op(store.Leave, a.job.Queue, a.d.task.ID)
	op.Via, op.Span = store.Route(a.Gate.ID, a.Key), min(max(reply.Wait, 50*time.Millisecond), 30*time.Second)
	if reply.Index >= 0 && a.Plan.Limits[reply.Index].Algorithm == store.Concurrent {
		op.Span = min(op.Span, time.Second) // holders seldom use a whole lease
	}
	if a.mayHold(reply) {
		op.Hold = reply.ETA + grantLife
		if p := a.d.held(a.from.Gate, a.from.Key); p != nil {
			op.Plan = p.Op.Plan
		}
	}
	// This precedes the refund, whose permit would otherwise go to a follower.
	a.th.gates.Gate(a.from.Gate).Store.Send(op)
	a.d.dealtWith(*a.from)
	return op.Hold > 0
}

// keepsBouncing reports whether two limiters have been passing the task back and forth.
func (a *admission) keepsBouncing() bool {
	return a.from != nil && a.d.ticket.Bounces >= bouncesBeforeHold &&
		!a.Gate.ID.IsCircuit() && !a.from.Gate.IsCircuit() && a.from.Gate != a.Gate.ID
}

// mayHold reports whether the task may keep its grant at one limiter while it
// waits at this one. That idles a permit, so it is only for a task that keeps
// bouncing and whose turn here is near. "Near" grows with each bounce.
func (a *admission) mayHold(reply store.Reply) bool {
	if !a.keepsBouncing() || reply.Verdict == store.Paused {
		return false
	}
	near := min(grantLife<<(2*min(a.d.ticket.Bounces-bouncesBeforeHold, 8)), longestHold)
	return reply.ETA <= near && (reply.Place == 1 || reply.ETA <= min(reply.Wait, near)+time.Second)
}

// unusable returns the error for a task whose request could not be made. What a
// deploy or a retry may mend releases it; what is wrong with the task archives it.
func (a *admission) unusable(err error) (Result, error) {
	r := &release{byGate: true, cause: err, detail: fault.Cause(err.Error()), arrival: a.d.ticket.Arrival}
	r.after = 2*time.Second + clock.Jitter(3*time.Second+min(a.d.waited()/2, 5*time.Minute))
	switch {
	case errors.Is(err, ErrCostTooHigh), errors.Is(err, ErrInvalidArgument), errors.Is(err, asynq.SkipRetry):
		return Archived, fault.Archived(err)
	case errors.Is(err, asynq.RevokeTask):
		return Dropped, BeforeStart(err)
	case errors.Is(err, ErrClosed):
		r.headline, r.after = "Worker stopping", clock.Jitter(2*time.Second)
	case errors.Is(err, ErrUndefined):
		r.headline = "Unknown limiter"
		a.th.gates.Log.Sometimes(slog.LevelError, "jobthrottle: a job names a limiter that this worker has not defined, so it is released", "error", err)
	default:
		r.headline = "Limits not found"
		a.th.gates.Log.Sometimes(slog.LevelError, "jobthrottle: a job's limits could not be found, so it is released", "error", err)
	}
	return Released, r
}

// unreachable returns the release of a task that Redis could not decide for. The
// delay grows with the outage, so that a backlog does not hammer a Redis that is down.
func (t *Throttler) unreachable(err error) *release {
	return &release{
		headline: "Redis unreachable", detail: fault.Cause(err.Error()), cause: ErrUnavailable, byGate: true,
		after: 500*time.Millisecond + clock.Jitter(2*time.Second+min(t.gates.Health.DownFor()/2, 30*time.Second)),
	}
}

// turnAway ends an admission without a permit. A release past the longest wait
// becomes an archive.
func (a *admission) turnAway(result Result, err error) error {
	a.d.refund()
	if r := asRelease(err); r != nil {
		r.from = a.d
		waited := a.d.waited()
		r.after = min(r.after, a.MaxWait-waited)
		if waited >= a.MaxWait {
			if a.d.task != nil {
				a.d.server.leave(a.d.task, r.seats)
			}
			err = fault.Archived(fmt.Errorf("%w: %v, and the longest wait is %v. %s. %s",
				ErrWaitedTooLong, waited.Round(time.Millisecond), a.MaxWait, r.headline, r.detail))
			result = Archived
		}
	}
	a.note(result)
	return err
}

// explain says why a task waits: in about 20 characters, and in full.
func (a *admission) explain(reply store.Reply) (headline, detail string) {
	parts := []string{sentence(a.Gate.String())}
	headline = "Rate limited"
	if reply.Index >= 0 {
		l := a.Plan.Limits[reply.Index]
		l.Count = reply.Count // it may be overridden
		parts = append(parts, limit.Describe(l))
		if l.Algorithm == store.Concurrent {
			headline = "Concurrency limited"
		}
	}
	if a.Key != store.None {
		parts = append(parts, fmt.Sprintf("key %q", fault.Clip(a.Key.Text(), 64)))
	}
	if reply.Place > 0 {
		parts = append(parts, fmt.Sprintf("place %d", reply.Place))
	}
	detail, text := strings.Join(parts, ", "), reply.Text.Text()

	label := "Last cause"
	switch circuit := a.Gate.ID.IsCircuit(); {
	case circuit && (reply.Tripped || reply.Verdict == store.Paused):
		headline = "Circuit open"
	case circuit:
		headline = "Circuit recovering"
	case reply.Verdict == store.Paused:
		headline, label = "Limiter paused", "Reason"
	}
	if text != "" {
		detail += ". " + label + ": " + text
	}
	return headline, detail
}

// sentence capitalises text that opens with an ASCII letter.
func sentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] }
