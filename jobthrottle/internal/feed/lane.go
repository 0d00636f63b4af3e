package feed

import (
	"context"
	"runtime"
	"time"
)

// A lane rests after a failed call, for longer each time.
const (
	shortestRest = 10 * time.Millisecond
	longestRest  = 250 * time.Millisecond
)

// lane is the traffic with one queue. It has one call out at most, so changes
// arrive in order, and those made meanwhile share the next call.
type lane[T any] struct {
	Queue[T]
	work, drained chan struct{}

	// The Feed's mutex guards the rest.
	changed  []T
	want     int
	stocked  bool // the queue may have tasks
	calling  bool
	failures int // calls in a row
}

func (l *lane[T]) failing() bool { return l.failures > 0 }

func (l *lane[T]) open() bool { return l.stocked && !l.failing() }

// writing says whether the lane is worth waiting for. One failure may be a lost reply.
func (l *lane[T]) writing() bool {
	return l.failures == 1 || l.failures == 0 && (l.calling || len(l.changed) > 0)
}

func (l *lane[T]) weight() int {
	if l.open() {
		return l.Priority
	}
	return 0
}

func (f *Feed[T]) run(ctx context.Context, l *lane[T]) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.work:
		}
		runtime.Gosched() // tasks that are ending right now join this call
		for rest := shortestRest; !f.exchange(ctx, l); rest = min(2*rest, longestRest) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(rest):
			}
		}
	}
}

// exchange makes one call, and reports whether it worked. After a failure it
// calls even with nothing to ask, so that the source can find what it had taken.
func (f *Feed[T]) exchange(ctx context.Context, l *lane[T]) bool {
	f.mu.Lock()
	changed, want := l.changed, l.want
	due := len(changed) > 0 || want > 0 || l.failing()
	l.changed, l.want, l.calling = nil, 0, due
	f.mu.Unlock()
	if !due {
		return true
	}

	reply, err := l.Exchange(ctx, changed, want)

	f.mu.Lock()
	f.wanted -= want
	if len(reply.Unwritten) > 0 {
		l.changed = append(reply.Unwritten, l.changed...)
		signal(l.work)
	}
	unwanted := f.receive(reply.Taken)
	if err != nil {
		l.failures++
		f.err, f.wanted, l.want = err, f.wanted-l.want, 0
		signal(f.arrived)
	} else if l.failures = 0; want > 0 {
		f.took(l, want-len(reply.Taken), reply.Drained)
	}
	f.plan()
	l.calling = len(unwanted) > 0 // Flush waits for them too
	f.mu.Unlock()

	if len(unwanted) > 0 {
		f.putBack(unwanted)
		signal(l.work)
	}
	return err == nil
}

// took notes that a lane was asked for tasks, and left some slots unfilled.
func (f *Feed[T]) took(l *lane[T], unfilled int, drained bool) {
	l.Served()
	if l.stocked = !drained; l.stocked {
		return
	}
	signal(l.drained)
	if !f.cfg.Strict { // under strict priority, only a fresh look lets a slot pass this queue
		f.wanted, l.want = f.wanted-l.want, 0
	}
	f.passDown(l, unfilled)
}

// watch waits for a task whenever the queue has been drained.
func (f *Feed[T]) watch(ctx context.Context, l *lane[T]) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.drained:
		}
		l.Wait(ctx)
		f.mu.Lock()
		l.stocked = true
		f.plan()
		f.mu.Unlock()
	}
}
