package store

import (
	"cmp"
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/redisctx"
)

// The directory lists the gates where jobs wait, so that workers need not poll
// the others. It is in a slot of its own and so only a hint: a worker that knows
// of a line announces it again whenever it is missing.
const directoryTTL = lineTTL

func (s *Store) directoryKey() string { return s.prefix + "waiting" }

// Waiting returns the gates in the directory.
func (s *Store) Waiting(ctx context.Context) ([]GateID, error) {
	names, err := redisctx.Result(ctx, func() *redis.StringSliceCmd { return s.rdb.SMembers(ctx, s.directoryKey()) })
	ids := make([]GateID, len(names))
	for i, name := range names {
		ids[i] = GateID(name)
	}
	return ids, err
}

// Announce adds gates to the directory.
func (s *Store) Announce(ctx context.Context, gates ...GateID) error {
	names := make([]string, len(gates))
	for i, id := range gates {
		names[i] = string(id)
	}
	p := s.rdb.TxPipeline()
	p.SAdd(ctx, s.directoryKey(), names)
	p.Expire(ctx, s.directoryKey(), directoryTTL)
	return redisctx.Exec(ctx, p)
}

// Withdraw removes a gate from the directory.
func (s *Store) Withdraw(ctx context.Context, id GateID) error {
	_, err := redisctx.Result(ctx, func() *redis.IntCmd { return s.rdb.SRem(ctx, s.directoryKey(), string(id)) })
	return err
}

func (s *Store) realmKey() string { return s.prefix + "realm" }

// Realm returns the name of the realm whose queues are in queues, and keeps
// that name for another day. Services that share limiters need not share queues.
// A realm that has no name is given the one that the caller knew it by, if any.
func (s *Store) Realm(ctx context.Context, queues redis.UniversalClient, known Token) (Token, error) {
	key := s.realmKey()
	p := queues.TxPipeline()
	p.SetNX(ctx, key, cmp.Or(string(known), s.instance[:6]), 0)
	p.Expire(ctx, key, directoryTTL)
	name := p.Get(ctx, key)
	if err := redisctx.Exec(ctx, p); err != nil {
		return None, err
	}
	return Escape(name.Val()), nil
}

// KnownRealm is Realm for a reader: it names nothing, and returns None for a
// realm that no worker has named.
func (s *Store) KnownRealm(ctx context.Context, queues redis.UniversalClient) (Token, error) {
	name, err := redisctx.Result(ctx, func() *redis.StringCmd { return queues.Get(ctx, s.realmKey()) })
	if errors.Is(err, redis.Nil) {
		err = nil
	}
	return Escape(name), err
}
