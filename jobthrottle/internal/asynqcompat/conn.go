package asynqcompat

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Hooks tell the owner of a [Conn] what its server does.
type Hooks struct {
	// Serving is called before a server's first dequeue, and stop as it shuts down.
	Serving func() (stop func())
	// Polled follows each attempt to dequeue from a queue.
	Polled func(queue string, at time.Time)
	// Abandoned is called for a delivery that ended with seats still unsettled.
	Abandoned func(*Delivery)
	// Halted, which may be nil, keeps the server from taking tasks while it is true.
	Halted func() bool
}

// Conn is an asynq.RedisConnOpt. It gives asynq a private wrapper of a client,
// through which it sees each delivery begin and can change how one ends. The
// client itself is neither modified nor closed.
type Conn struct {
	queues  *Queues
	served  []string
	hooks   Hooks
	tracker *tracker

	unencodable recentIDs
}

// NewConn returns the connection for a server of the named queues.
func NewConn(queues *Queues, served []string, hooks Hooks) *Conn {
	return &Conn{queues: queues, served: served, hooks: hooks, tracker: newTracker()}
}

// MakeRedisClient implements asynq.RedisConnOpt.
func (c *Conn) MakeRedisClient() any {
	return &client{UniversalClient: c.queues.rdb, conn: c, dequeuer: newDequeuer(c.queues)}
}

// Delivery returns the current delivery of a task, or nil if it did not come through c.
func (c *Conn) Delivery(queue, id string) *Delivery { return c.tracker.find(taskRef{queue, id}) }

// client recognises asynq's scripts by their keys, which change less than their text.
type client struct {
	redis.UniversalClient
	conn     *Conn
	dequeuer *dequeuer

	serving sync.Once
	stop    func()
}

func (c *client) Close() error {
	c.serving.Do(func() {})
	if c.stop != nil {
		c.stop()
	}
	return nil
}

type evalFunc func(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd

func (c *client) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	return c.eval(ctx, c.UniversalClient.Eval, script, keys, args)
}

func (c *client) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	return c.eval(ctx, c.UniversalClient.EvalSha, sha, keys, args)
}

// Only the heartbeater calls ZAdd and ZAddXX.
func (c *client) ZAdd(ctx context.Context, key string, members ...redis.Z) *redis.IntCmd {
	defer c.conn.tracker.beating()()
	return c.UniversalClient.ZAdd(ctx, key, members...)
}

func (c *client) ZAddXX(ctx context.Context, key string, members ...redis.Z) *redis.IntCmd {
	defer c.conn.tracker.beating()()
	return c.UniversalClient.ZAddXX(ctx, key, members...)
}

// queueOf returns the queue of keys[i], if that is the queue's key with this name.
func queueOf(keys []string, i int, name string) (string, bool) {
	if i >= len(keys) {
		return "", false
	}
	rest, named := strings.CutSuffix(keys[i], name)
	rest, closed := strings.CutSuffix(rest, "}:")
	queue, opened := strings.CutPrefix(rest, keyOpening)
	return queue, named && closed && opened
}

func isKey(keys []string, i int, name string) bool {
	_, ok := queueOf(keys, i, name)
	return ok
}

func (c *client) eval(ctx context.Context, run evalFunc, script string, keys []string, args []any) *redis.Cmd {
	if queue, ok := queueOf(keys, 2, "active"); ok && isKey(keys, 0, "pending") && isKey(keys, 1, "paused") {
		c.serving.Do(func() { c.stop = c.conn.hooks.Serving() })
		if halted := c.conn.hooks.Halted; halted != nil && halted() {
			return redis.NewCmdResult(nil, redis.Nil)
		}
		if script != dequeueSHA {
			return c.dequeued(queue, run(ctx, script, keys, args...), false)
		}
		cmd, again := c.dequeuer.take(ctx, queue, keys, args)
		return c.dequeued(queue, cmd, again)
	}
	// Done, complete and requeue open with the active list and the leases; retry
	// and archive have the task before them.
	for first := range 2 {
		if queue, ok := queueOf(keys, first, "active"); ok && isKey(keys, first+1, "lease") && len(args) > 0 {
			id, _ := args[0].(string)
			if d := c.conn.Delivery(queue, id); d != nil {
				return c.end(d, keys, args, func(args []any) *redis.Cmd { return run(ctx, script, keys, args...) })
			}
		}
	}
	if len(keys) > 0 && strings.HasPrefix(keys[0], "asynq:servers:") {
		defer c.conn.tracker.beating()()
	}
	return run(ctx, script, keys, args...)
}

func noScript(err error) bool {
	return errors.Is(err, redis.ErrNoScript) || redis.HasErrorPrefix(err, "NOSCRIPT")
}

// dequeued begins a delivery, and returns the reply that asynq is to see.
func (c *client) dequeued(queue string, cmd *redis.Cmd, again bool) *redis.Cmd {
	if err := cmd.Err(); err != nil && !errors.Is(err, redis.Nil) {
		if !noScript(err) {
			time.Sleep(25 * time.Millisecond) // asynq would ask again without a pause
		}
		return cmd
	}
	now := time.Now()
	c.conn.hooks.Polled(queue, now)
	text, _ := cmd.Val().(string)
	encoded := []byte(text)
	m, ok := readMessage(encoded)
	if !ok || m.id == "" {
		return cmd
	}
	d := &Delivery{
		Queue: queue, ID: m.id, Type: m.taskType, Ticket: m.ticket, Again: again || m.retried > 0 || m.ticket.Ran,
		conn: c.conn, encoded: encoded, failure: m.failure,
	}
	if m.deadline != 0 {
		d.Deadline = time.Unix(int64(m.deadline), 0) //nolint:gosec // protobuf's int64 is this cast
	}
	c.conn.tracker.start(d, now)
	if m.wasParked {
		return redis.NewCmdResult(string(withFailure(encoded, m.failure)), nil)
	}
	return cmd
}

// end makes, or replaces, the call by which asynq ends a delivery.
func (c *client) end(d *Delivery, keys []string, args []any, run func([]any) *redis.Cmd) *redis.Cmd {
	parking, retryAt, settled := d.ending()
	retrying := isKey(keys, 3, "retry") && len(args) > 2
	if retrying || isKey(keys, 3, "archived") && len(args) > 2 {
		defer c.conn.tracker.puttingBack(taskRef{d.Queue, d.ID})()
		encoded, _ := args[1].([]byte)
		if m, _ := readMessage(encoded); parking != nil && m.failure.text == parking.Err {
			defer c.conn.tracker.end(d)
			return redis.NewCmdResult("OK", nil)
		}
	}
	if retrying && !retryAt.IsZero() {
		args = slices.Clone(args)
		args[2] = unixCeil(retryAt)
	}
	cmd := run(args)
	if !noScript(cmd.Err()) { // else the same call follows with the script's text
		c.conn.tracker.end(d)
		if !settled && len(d.Ticket.Seats) > 0 {
			c.conn.hooks.Abandoned(d)
		}
	}
	return cmd
}
