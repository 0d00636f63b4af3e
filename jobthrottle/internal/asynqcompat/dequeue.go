package asynqcompat

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

const (
	// dequeueSHA identifies the one script of asynq's that dequeue.lua may stand in for.
	dequeueSHA = "a8153319360adc71cdc370107f8ab9786f204765"
	// leaseSeconds is asynq's lease. After it, a task is the recoverer's.
	leaseSeconds = 30
)

// dequeuer takes one server's tasks so that a lost reply loses none. asynq would
// leave such a task active until its lease had expired, and then count a failure
// or archive it. A throttled job is dequeued more than once, so that would be a
// cost of throttling.
type dequeuer struct {
	queues *Queues
	name   string

	mu         sync.Mutex
	calls      int64
	unanswered map[string]*dequeueCall // by queue
}

func newDequeuer(queues *Queues) *dequeuer {
	return &dequeuer{queues: queues, name: rand.Text()[:12], unanswered: map[string]*dequeueCall{}}
}

// dequeueCall is one request for a task, however often it has to be sent.
type dequeueCall struct {
	token    string
	leaseEnd int64 // that it was first sent with
	sent     atomic.Bool
}

// MarshalBinary writes the script's last argument. go-redis repeats a command
// without telling its caller, but encodes it each time. Looking for a lost task
// in every dequeue would cost a worker of short jobs a tenth of its throughput.
func (c *dequeueCall) MarshalBinary() ([]byte, error) {
	if !c.sent.Swap(true) {
		return nil, nil
	}
	return strconv.AppendInt(nil, c.leaseEnd, 10), nil
}

// take has the keys, arguments and reply of asynq's script. It also reports
// whether an earlier delivery of the task did not end by parking.
func (d *dequeuer) take(ctx context.Context, queue string, keys []string, args []any) (cmd *redis.Cmd, again bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	leaseEnd, _ := args[0].(int64)
	call := d.unanswered[queue]
	if call == nil || leaseEnd-call.leaseEnd >= leaseSeconds {
		d.calls++
		call = &dequeueCall{token: d.name + strconv.FormatInt(d.calls, 36), leaseEnd: leaseEnd}
	}
	cmd = d.queues.dequeue.Run(ctx, d.queues.rdb, keys, args[0], args[1], call.token, call)
	if err := cmd.Err(); err != nil && !errors.Is(err, redis.Nil) {
		d.unanswered[queue] = call
	} else {
		delete(d.unanswered, queue)
	}
	if reply, _ := cmd.Val().([]any); len(reply) == 2 {
		return redis.NewCmdResult(reply[0], nil), reply[1] == int64(1)
	}
	return cmd, false
}
