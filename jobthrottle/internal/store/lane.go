package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// MaxBatch is the most operations in one script call, which bounds its work.
const MaxBatch = 128

const (
	maxQueued = 512 // batches; beyond it, operations that nobody waits for are dropped
	// batchTimeout bounds go-redis's retries of a call that no one caller owns.
	batchTimeout = 3 * time.Second
	// suspectAfter is how long a call that follows a failure may be out before
	// newcomers stop queueing behind it.
	suspectAfter = 100 * time.Millisecond
	// lostAfter is when a call that is still out is given up, so that one dead
	// connection of a client with no ReadTimeout cannot hold a gate for good.
	lostAfter = 10 * time.Second
)

var errLost = fmt.Errorf("no answer in %v", lostAfter)

// lane lets a gate's concurrent operations share script calls, and delays none
// to do so: one call is out at a time, and whatever arrives meanwhile goes in the next.
//
// go-redis does not watch a context as it reads. So a caller makes the call itself
// only if its context can never end, and otherwise waits for a sender.
type lane struct {
	mu       sync.Mutex
	out      *batch // nil if the lane is free
	sentAt   time.Time
	queued   []*batch
	lastErr  error
	lastSize int
	watched  bool // a timer is set to run watch
}

type batch struct {
	ctx     context.Context // a lone caller's, or nil
	ops     []Op
	replies []Reply // not to be read after an error
	err     error
	done    chan struct{} // nil if the caller makes the call
}

// loneBatch holds a batch of one in a single allocation.
type loneBatch struct {
	batch
	op    [1]Op
	reply [1]Reply
}

// Do runs op and returns its reply, or ctx's error as soon as ctx ends. After an
// error, op may or may not have run.
func (g *Gate) Do(ctx context.Context, op Op) (Reply, error) {
	if err := ctx.Err(); err != nil {
		return Reply{}, err
	}
	l := &g.lane
	l.mu.Lock()
	if l.out == nil {
		return g.unlockAndDoAlone(ctx, &op)
	}
	if err := l.lastErr; err != nil && time.Since(l.sentAt) > suspectAfter {
		l.mu.Unlock()
		return Reply{}, err
	}
	b, i := l.add(&op)
	l.mu.Unlock()
	return b.await(ctx, i)
}

func (g *Gate) unlockAndDoAlone(ctx context.Context, op *Op) (Reply, error) {
	lone := &loneBatch{op: [1]Op{*op}}
	b := &lone.batch
	b.ops, b.replies = lone.op[:], lone.reply[:]
	// The client's hooks see the caller's context, unless its deadline is so near
	// that missing it would pass for a failure of Redis.
	if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) > 2*lostAfter {
		b.ctx = ctx
	}
	endless := ctx.Done() == nil && b.ctx != nil
	if !endless {
		b.done = make(chan struct{})
	}
	g.claim(b)
	g.lane.mu.Unlock()
	if endless {
		g.handOff(g.send(b))
		return b.result(0)
	}
	g.handOff(b)
	return b.await(ctx, 0)
}

// DoAll is Do for many operations, in few script calls.
func (g *Gate) DoAll(ctx context.Context, ops []Op) ([]Reply, error) {
	batches, indexes := make([]*batch, len(ops)), make([]int, len(ops))
	g.lane.mu.Lock()
	for i := range ops {
		batches[i], indexes[i] = g.lane.add(&ops[i])
	}
	g.unlockAndSend()
	replies := make([]Reply, len(ops))
	for i, b := range batches {
		var err error
		if replies[i], err = b.await(ctx, indexes[i]); err != nil {
			return nil, err
		}
	}
	return replies, nil
}

// Send runs op without waiting for it. It is for tidying that would otherwise
// happen later by expiry, so op may be lost.
func (g *Gate) Send(op Op) {
	g.lane.mu.Lock()
	if len(g.lane.queued) < maxQueued {
		g.lane.add(&op)
	}
	g.unlockAndSend()
}

// unlockAndSend unlocks the lane, and sees that what has been added is sent.
func (g *Gate) unlockAndSend() {
	var first *batch
	if g.lane.out == nil {
		first = g.next()
	}
	g.lane.mu.Unlock()
	g.handOff(first)
}

func (l *lane) add(op *Op) (*batch, int) {
	if n := len(l.queued); n == 0 || len(l.queued[n-1].ops) == MaxBatch {
		l.queued = append(l.queued, &batch{ops: make([]Op, 0, l.lastSize), done: make(chan struct{})})
	}
	b := l.queued[len(l.queued)-1]
	b.ops = append(b.ops, *op)
	return b, len(b.ops) - 1
}

func (b *batch) await(ctx context.Context, i int) (Reply, error) {
	select {
	case <-b.done:
		return b.result(i)
	case <-ctx.Done():
		return Reply{}, ctx.Err()
	}
}

func (b *batch) result(i int) (Reply, error) {
	if b.err != nil {
		return Reply{}, b.err
	}
	return b.replies[i], nil
}

func (b *batch) end(err error) {
	if b.err = err; b.done != nil {
		close(b.done)
	}
}

// handOff has b, if any, and what queues behind it sent while the caller goes on.
func (g *Gate) handOff(b *batch) {
	if b != nil {
		g.store.senders.start(errand{g, b})
	}
}

// send makes b's call, and returns the batch to send next.
func (g *Gate) send(b *batch) *batch {
	ctx := b.ctx
	if ctx == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.Background(), batchTimeout)
		defer cancel()
	}
	if b.replies == nil {
		b.replies = make([]Reply, len(b.ops))
	}
	err := g.exec(ctx, b.ops, b.replies)
	g.lane.mu.Lock()
	defer g.lane.mu.Unlock()
	if g.lane.out != b {
		return nil // it was given up, and the lane has moved on
	}
	return g.finish(err)
}

// watch gives up the call that is out once it is lostAfter old.
func (g *Gate) watch() {
	l := &g.lane
	l.mu.Lock()
	age := time.Since(l.sentAt)
	if l.watched = l.out != nil && age < lostAfter; l.watched {
		time.AfterFunc(lostAfter-age, g.watch)
	}
	if l.watched || l.out == nil {
		l.mu.Unlock()
		return
	}
	next := g.finish(errLost)
	l.mu.Unlock()
	g.handOff(next)
	g.store.hooks.Called(age, errLost)
}

// claim makes b the call that is out. Like next and finish, it needs the lock.
func (g *Gate) claim(b *batch) {
	l := &g.lane
	l.out, l.sentAt, l.lastSize = b, time.Now(), len(b.ops)
	if !l.watched {
		l.watched = true
		time.AfterFunc(lostAfter, g.watch)
	}
}

// next takes the batch to send, or frees the lane if there is none.
func (g *Gate) next() *batch {
	l := &g.lane
	if l.out = nil; len(l.queued) > 0 {
		g.claim(l.queued[0])
		l.queued[0], l.queued = nil, l.queued[1:]
	}
	return l.out
}

// finish ends the call that is out, and returns the batch to send next.
func (g *Gate) finish(err error) *batch {
	l := &g.lane
	l.out.end(err)
	if errors.Is(err, context.Canceled) {
		return g.next() // that says nothing about Redis
	}
	// After two failures in a row, working through a backlog one timeout at a
	// time would only keep callers, and Close, waiting.
	if err != nil && l.lastErr != nil && len(l.queued) > 1 {
		for _, b := range l.queued[1:] {
			b.end(err)
		}
		l.queued = l.queued[:1]
	}
	l.lastErr = err
	return g.next()
}
