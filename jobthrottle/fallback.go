package jobthrottle

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/hibiken/asynq"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/clock"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/fault"
)

const (
	// timesHeader stands in for the ticket, which only a wired server can keep.
	timesHeader = "jobthrottle-released"
	copyTimeout = 20 * time.Second // within asynq's lease
)

// Wrap returns h inside the middleware, of which the first is outermost.
func Wrap(h asynq.Handler, middleware ...asynq.MiddlewareFunc) asynq.Handler {
	for i := len(middleware) - 1; i >= 0; i-- {
		h = middleware[i](h)
	}
	return h
}

// Releasable is an asynq.MiddlewareFunc for middleware that calls Admit, and the
// packages ratelimited and throttlesexceptions apply it themselves. It does three things.
//
// If the job passes one limiter in two such layers, with any keys, it counts once
// in each bucket.
//
// If the handler fails after its lease was lost, the job is released.
//
// Under a server that is not from [Throttler.NewServer], it carries out a
// release by scheduling a copy of the task. There is then no line, and the copy
// has a new ID and no unique lock. If the task is not in the Throttler's queue
// Redis, the release is left to that server, which counts it as a failure.
func (t *Throttler) Releasable(next asynq.Handler) asynq.Handler {
	return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		d := deliveryOf(ctx)
		outermost := d == nil
		if outermost {
			d = &delivery{th: t}
			if times := task.Headers()[timesHeader]; times != "" {
				_, _ = fmt.Sscan(times, &d.ticket.Since, &d.ticket.Failed) // a garbled one counts from now
			}
			ctx = context.WithValue(ctx, deliveryKey{}, d)
		}
		d.layerEntered.Store(true)
		err := next.ProcessTask(ctx, task)
		// Drivers report a cancellation in their own words, so any error may be one.
		if err != nil && !IsReleased(err) && !isFinal(err) {
			if p := d.lostLease(); p != nil && ctx.Err() == nil {
				err = &release{headline: "Lease lost", detail: sentence(p.Gate.String()), cause: ErrLeaseLost, after: clock.Jitter(2 * time.Second)}
			}
		}
		if r := asRelease(err); r != nil && outermost {
			return t.releaseByCopy(ctx, task, d, r, err)
		}
		return err
	})
}

// releaseByCopy returns what the server should be told of the original.
func (t *Throttler) releaseByCopy(ctx context.Context, task *asynq.Task, d *delivery, r *release, err error) error {
	id, _ := asynq.GetTaskID(ctx)
	queue, served := asynq.GetQueueName(ctx)
	if !served || ctx.Err() != nil { // after a timeout, asynq retries the original itself
		return err
	}
	t.gates.Log.Once(slog.LevelWarn, "jobthrottle: this server is not from Throttler.NewServer, so a released job is scheduled as a copy: it has no place in line, and keeps neither its ID nor its unique lock")

	headers := map[string]string{}
	maps.Copy(headers, task.Headers())
	ticket := d.nextTicket(r)
	headers[timesHeader] = fmt.Sprint(ticket.Since, ticket.Failed)
	// One ID for every try, so that a lost reply does not make two copies.
	c := taskCopy{th: t, queue: queue, of: id, id: string(t.gates.Store.Nonce()), task: asynq.NewTaskWithHeaders(task.Type(), task.Payload(), headers)}
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	original, copyErr := c.schedule(ctx, r.after)
	for copyErr != nil && !errors.Is(copyErr, errElsewhere) && (clock.Wall{}).Nap(ctx, 250*time.Millisecond, nil) {
		original, copyErr = c.schedule(ctx, r.after)
	}
	switch {
	case copyErr != nil:
		t.gates.Log.Sometimes(slog.LevelError, "jobthrottle: could not schedule a released job, so it spends a retry; use Throttler.NewServer", "error", copyErr)
		return err
	case original.Retention > 0: // a success would leave a record that it completed
		return fault.Tag(fmt.Errorf("%s (continues as task %s)", r.Error(), c.id), asynq.RevokeTask, ErrNotStarted)
	default:
		return nil
	}
}

var errElsewhere = errors.New("the task is not active in the Throttler's queue Redis; see WithQueueRedis")

type taskCopy struct {
	th            *Throttler
	queue, of, id string
	task          *asynq.Task
}

// schedule stores the copy, once it has seen that the original is in the same Redis.
func (c *taskCopy) schedule(ctx context.Context, after time.Duration) (*asynq.TaskInfo, error) {
	original, err := c.th.queues.TaskInfo(ctx, c.queue, c.of)
	if errors.Is(err, asynq.ErrQueueNotFound) || errors.Is(err, asynq.ErrTaskNotFound) || err == nil && original.State != asynq.TaskStateActive {
		return nil, errElsewhere
	} else if err != nil {
		return nil, err
	}
	opts := []asynq.Option{
		asynq.Queue(c.queue), asynq.TaskID(c.id), asynq.MaxRetry(original.MaxRetry - original.Retried),
		asynq.Timeout(original.Timeout), asynq.Retention(original.Retention),
		asynq.ProcessIn(after + time.Second - 1), // asynq cuts the time down to whole seconds
	}
	if !original.Deadline.IsZero() {
		opts = append(opts, asynq.Deadline(original.Deadline))
	}
	_, err = asynq.NewClientFromRedisClient(c.th.queueRedis).EnqueueContext(ctx, c.task, opts...)
	if errors.Is(err, asynq.ErrTaskIDConflict) {
		err = nil
	}
	return original, err
}
