package asynqcompat

import "sync"

// wokenCounts has what this process last heard of each queue's woken tasks.
type wokenCounts struct {
	mu      sync.Mutex
	byQueue map[string]*wokenCount
}

func (w *wokenCounts) of(queue string) *wokenCount {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byQueue == nil {
		w.byQueue = map[string]*wokenCount{}
	}
	if w.byQueue[queue] == nil {
		w.byQueue[queue] = &wokenCount{}
	}
	return w.byQueue[queue]
}

// wokenCount hears from wakes and from takes, whose replies may cross. A take
// wins, since nothing would correct a count that was left too high.
type wokenCount struct {
	mu       sync.Mutex
	n, takes int64
}

func (c *wokenCount) get() (n, takes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.n, c.takes
}

func (c *wokenCount) afterTake(n int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.n = n
	c.takes++
}

func (c *wokenCount) afterWake(n, takesBefore int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.takes == takesBefore {
		c.n = n
	}
}

// Woken returns how many woken tasks stood untaken at the front of a queue when
// this process last woke or took one there. It does not ask Redis. A server with
// a free slot keeps the number fresh.
func (q *Queues) Woken(queue string) int {
	n, _ := q.woken.of(queue).get()
	return int(n)
}
