package produce

import (
	"context"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/fault"
)

const (
	// callTimeout bounds a call that no one caller owns, with go-redis's retries of it.
	callTimeout = 10 * time.Second
	// keptLanes bounds the memory of a process whose queue names hold IDs.
	keptLanes = 1024
)

// lane stores a queue's tasks in the order that they come, and delays none: one
// call is out at a time, and whatever arrives meanwhile goes in the next. The
// Producer's mutex guards it.
type lane struct {
	queue  string
	putter *asynqcompat.Putter
	queued []*call
	busy   bool
}

// call is the tasks of one script call.
type call struct {
	items []*item
	bytes int
	// thorough says that a caller will wait until the tasks are in line.
	thorough bool
	done     chan struct{}
	joined   <-chan struct{} // if it is not nil, callers wait for it too
}

// submit hands the items that have no result yet to their lanes.
func (p *Producer) submit(items []item, thorough bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range items {
		switch it := &items[i]; {
		case it.decided():
		case p.closed:
			it.result.Err = fault.ErrClosed
		default:
			l := p.laneOf(it.Info.Queue)
			if l.add(it, thorough); !l.busy {
				l.busy = true
				p.working.Go(func() { p.drain(l) })
			}
		}
	}
}

func (p *Producer) laneOf(queue string) *lane {
	l := p.lanes[queue]
	if l == nil {
		l = &lane{queue: queue, putter: p.queues.Putter(queue)}
		p.lanes[queue] = l
	}
	return l
}

func (l *lane) add(it *item, thorough bool) {
	n := len(l.queued)
	if n == 0 || len(l.queued[n-1].items) == asynqcompat.TasksPerPut || l.queued[n-1].bytes+it.Size() > asynqcompat.BytesPerPut {
		l.queued = append(l.queued, &call{done: make(chan struct{})})
	}
	c := l.queued[len(l.queued)-1]
	c.items, c.bytes, c.thorough, it.call = append(c.items, it), c.bytes+it.Size(), c.thorough || thorough, c
}

// next takes the calls to make: one, or all of them if they are to fail. With none left it frees the lane.
func (p *Producer) next(l *lane, all bool) (calls []*call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := len(l.queued); n > 0 {
		if !all {
			n = 1
		}
		calls, l.queued = l.queued[:n], l.queued[n:]
		return calls
	}
	if l.busy, l.queued = false, nil; len(p.lanes) > keptLanes {
		delete(p.lanes, l.queue)
	}
	return nil
}

// drain makes a lane's calls. When one fails, so do those that stand behind it:
// they would each wait out a timeout, or leave a gap in a sequence.
func (p *Producer) drain(l *lane) {
	var err error
	for calls := p.next(l, false); calls != nil; calls = p.next(l, err != nil) {
		if err == nil {
			err = p.send(l, calls[0])
			continue
		}
		for _, c := range calls {
			p.finish(c, err)
		}
		err = nil
	}
}

func (p *Producer) send(l *lane, c *call) (err error) {
	defer func() { p.finish(c, err) }()
	live, entries := make([]*item, 0, len(c.items)), make([]*asynqcompat.Entry, 0, len(c.items))
	for _, it := range c.items {
		if it.stored.Err = it.ctx.Err(); it.stored.Err == nil {
			live, entries = append(live, it), append(entries, &it.Entry)
		}
	}
	if len(live) == 0 {
		return nil
	}
	// The client's hooks see the first caller's values.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(live[0].ctx), callTimeout)
	defer cancel()
	stored, err := l.putter.Put(ctx, entries)
	if err != nil {
		return fault.Unavailable(err)
	}
	for i, it := range live {
		it.stored = stored[i]
	}
	return nil
}

// finish has a call's parked tasks put in line, and answers its callers.
func (p *Producer) finish(c *call, err error) {
	var parked []*item
	for _, it := range c.items {
		if err != nil {
			it.stored.Err = err
		}
		if it.stored.Place == asynqcompat.PutParked {
			parked = append(parked, it)
		} else {
			it.unreserve()
		}
	}
	if len(parked) > 0 {
		c.joined = p.joiner.add(parked, c.thorough)
	}
	close(c.done)
}
