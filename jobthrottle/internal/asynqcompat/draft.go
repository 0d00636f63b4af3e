package asynqcompat

import (
	"context"
	"fmt"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/redisctx"
)

// The scripts by which asynq's Client stores a task that is not aggregated.
const (
	enqueueSHA        = "98d28b42650870a743450ffda9791e9e19c6991b"
	enqueueUniqueSHA  = "297b3f9abfd963a3316434ef9d88fc5bf8a7ddc3"
	scheduleSHA       = "8ce6b38a99b73194585c251eb3c2a89559f37a87"
	scheduleUniqueSHA = "e9b8aa859a976a1fce09eaf723b4fccd02ba799e"
)

// Draft is a task as asynq's Client would have stored it.
type Draft struct {
	Info *asynq.TaskInfo
	// Foreign says that asynq stores the task with a script that is not known here,
	// as it does one with a group. Only asynq's own Client can store it.
	Foreign bool

	message   []byte
	uniqueKey string
	uniqueTTL any // in seconds
	processAt any // in Unix seconds; nil unless it is scheduled
}

// Unique reports whether the task has the option Unique.
func (d *Draft) Unique() bool { return d.uniqueKey != "" }

// Size returns the bytes of the task's message.
func (d *Draft) Size() int { return len(d.message) }

// Drafter has asynq's own Client check and encode tasks, so that every option
// means what it does there. It is safe for concurrent use.
type Drafter struct{ drafting, plain *asynq.Client }

// Drafter returns a new Drafter.
func (q *Queues) Drafter() *Drafter {
	return &Drafter{asynq.NewClientFromRedisClient(draftClient{q.rdb}), asynq.NewClientFromRedisClient(q.rdb)}
}

type draftKey struct{}

// drafting is a draft in the making, and the error of the one call to Redis that it may take.
type drafting struct {
	Draft
	redisErr error
}

// Draft stores nothing but the name of a new queue. It returns either asynq's
// refusal of the task or a failure of Redis.
func (d *Drafter) Draft(ctx context.Context, task *asynq.Task, opts []asynq.Option) (draft *Draft, refusal, failure error) {
	making := &drafting{}
	making.Info, refusal = d.drafting.EnqueueContext(context.WithValue(ctx, draftKey{}, making), task, opts...)
	if making.redisErr != nil {
		return nil, nil, making.redisErr
	}
	return &making.Draft, refusal, nil
}

// HasOwnID reports whether a draft's ID is from the option TaskID. The options
// that a task was made with cannot be read, but asynq's own IDs never repeat.
func (d *Drafter) HasOwnID(ctx context.Context, draft *Draft, task *asynq.Task, opts []asynq.Option) bool {
	again, refusal, failure := d.Draft(ctx, task, opts)
	return refusal == nil && failure == nil && again.Info.ID == draft.Info.ID
}

// EnqueuePlainly is asynq's own enqueue, which returns when ctx ends at the latest.
func (d *Drafter) EnqueuePlainly(ctx context.Context, task *asynq.Task, opts []asynq.Option) (*asynq.TaskInfo, error) {
	return redisctx.Call(ctx, func() (*asynq.TaskInfo, error) { return d.plain.EnqueueContext(ctx, task, opts...) })
}

// draftClient notes the script that asynq would run, and reports that it worked.
type draftClient struct{ redis.UniversalClient }

func (c draftClient) SAdd(ctx context.Context, key string, members ...any) *redis.IntCmd {
	d, _ := ctx.Value(draftKey{}).(*drafting)
	var added int64
	added, d.redisErr = redisctx.Result(ctx, func() *redis.IntCmd { return c.UniversalClient.SAdd(ctx, key, members...) })
	return redis.NewIntResult(added, d.redisErr)
}

func (draftClient) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	d, _ := ctx.Value(draftKey{}).(*drafting)
	var message any
	switch sha {
	case enqueueSHA:
		message = args[0]
	case enqueueUniqueSHA:
		message, d.uniqueKey, d.uniqueTTL = args[2], keys[0], args[1]
	case scheduleSHA:
		message, d.processAt = args[0], args[1]
	case scheduleUniqueSHA:
		message, d.uniqueKey, d.uniqueTTL, d.processAt = args[3], keys[0], args[1], args[2]
	}
	d.message, _ = message.([]byte)
	d.Foreign = d.message == nil
	return redis.NewCmdResult(int64(1), nil)
}

// The errors with which asynq's Client reports conflicts.
var (
	errDuplicate = fmt.Errorf("%w", asynq.ErrDuplicateTask)
	errConflict  = fmt.Errorf("%w", asynq.ErrTaskIDConflict)
)
