package asynqcompat

import (
	"context"
	"crypto/sha1" //nolint:gosec // it identifies a message to Redis's sha1hex
	"encoding/hex"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"
)

// Delivery is one dequeue of a task, until asynq has written how it ended.
type Delivery struct {
	Queue, ID, Type string
	// Again says that the handler may have run before: an earlier delivery was
	// requeued at shutdown, was recovered or failed, or the ticket says Ran.
	Again bool
	// Deadline is the task's own, apart from its Timeout. It is zero if there is none.
	Deadline time.Time
	// Ticket is what the task brought.
	Ticket Ticket

	conn    *Conn
	encoded []byte
	failure failure

	mu       sync.Mutex
	parking  *Parking
	retryAt  time.Time
	settled  bool
	quiet    bool
	failedAt time.Time
}

// Parking is how to put a task back.
type Parking struct {
	// Err is the text of the error that asynq is handling. A call that reports
	// any other error, such as the recoverer's, is left alone.
	Err    string
	Reason string
	Until  time.Time
	Ticket Ticket
}

// Park moves the task to the retry set, counting nothing, and settles the
// delivery. Call it from asynq's ErrorHandler: it returns when Redis has the
// task, and the retry or archive call that follows is left out.
func (d *Delivery) Park(p Parking) {
	d.mu.Lock()
	d.parking, d.settled, d.quiet = &p, true, true
	d.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), leaseSeconds*time.Second)
	defer cancel()
	returned := d.conn.tracker.puttingBack(taskRef{d.Queue, d.ID})
	_ = d.conn.queues.put(ctx, d, &p) // after the lease, the task is the recoverer's
	// asynq cannot encode such an error, so no call follows.
	if !utf8.ValidString(p.Err) {
		d.conn.unencodable.add(d.ID)
		returned()
		d.conn.tracker.end(d)
	}
}

// AtGates says that the library has begun to decide whether the task may run. It never blocks.
func (d *Delivery) AtGates() {}

// Admitted says that the task's gates have let it through, and that its handler is about to start.
func (d *Delivery) Admitted(context.Context) {}

// Dropping says that the task is being revoked on purpose, which needs no log line.
func (d *Delivery) Dropping() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.quiet = true
}

func (d *Delivery) isQuiet() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.quiet
}

// Failing notes that asynq is handling an error, and will retry the task at
// retryAt instead of by its own delay, unless that is zero.
func (d *Delivery) Failing(retryAt time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.retryAt, d.failedAt = retryAt, time.Now()
}

// Settle says that the seats of the task's ticket have been dealt with, so
// [Hooks.Abandoned] is not called.
func (d *Delivery) Settle() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.settled = true
}

func (d *Delivery) ending() (parking *Parking, retryAt time.Time, settled bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.parking, d.retryAt, d.settled
}

// givenUp reports whether asynq has left the delivery without writing its end,
// as it does when the lease has run out.
func (d *Delivery) givenUp(now time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.failedAt.IsZero() && now.Sub(d.failedAt) > time.Minute
}

// unixCeil rounds up: asynq keeps whole seconds, and a job that returns early is refused again.
func unixCeil(t time.Time) int64 { return t.Add(time.Second - 1).Unix() }

// put parks a task, and keeps trying until ctx ends.
func (q *Queues) put(ctx context.Context, d *Delivery, p *Parking) error {
	sum := sha1.Sum(d.encoded) //nolint:gosec // see the import
	keys := []string{taskKey(d.Queue, d.ID)}
	for _, name := range [...]string{"active", "lease", "retry", "pending", marker} {
		keys = append(keys, queueKey(d.Queue, name))
	}
	now := time.Now()
	args := []any{
		d.ID, hex.EncodeToString(sum[:]), parkedMessage(d.encoded, d.failure, p.Reason, p.Ticket, now),
		unixCeil(p.Until), strconv.FormatInt(now.UnixNano(), 10),
	}
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := q.park.Run(ctx, q.rdb, keys, args...).Err()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}
