package asynqcompat

import (
	"context"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/redisctx"
)

// Servers returns the asynq servers that are alive.
func (q *Queues) Servers(ctx context.Context, now time.Time) ([]string, error) {
	alive := &redis.ZRangeBy{Min: strconv.FormatInt(now.Unix(), 10), Max: "+inf"}
	return redisctx.Result(ctx, func() *redis.StringSliceCmd { return q.rdb.ZRangeByScore(ctx, "asynq:servers", alive) })
}
