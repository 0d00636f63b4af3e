package store

import (
	"context"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/redisctx"
)

// A worker sleeps until a gate's next permit is due. What may bring that forward,
// such as a new line, a freed slot or a live change, is a stir. Every process
// writes its stirs to one key, so that a worker hears of all gates with one read.

func (s *Store) stirsKey() string { return s.prefix + "stirs" }

// Stir tells every worker to visit some gates.
func (s *Store) Stir(ctx context.Context, gates []GateID) error {
	args := make([]any, len(gates))
	for i, id := range gates {
		args[i] = string(id)
	}
	return redisctx.Run(ctx, s.rdb, s.scripts.stir, []string{s.stirsKey()}, args...).Err()
}

// Stirs returns the gates that were stirred after a cursor, and the next cursor. The first is 0.
func (s *Store) Stirs(ctx context.Context, cursor int64) (gates []GateID, next int64, err error) {
	after := &redis.ZRangeBy{Min: "(" + strconv.FormatInt(cursor, 10), Max: "+inf"}
	stirs, err := redisctx.Result(ctx, func() *redis.ZSliceCmd { return s.rdb.ZRangeByScoreWithScores(ctx, s.stirsKey(), after) })
	for _, stir := range stirs {
		name, _ := stir.Member.(string)
		gates, cursor = append(gates, GateID(name)), int64(stir.Score)
	}
	return gates, cursor, err
}
