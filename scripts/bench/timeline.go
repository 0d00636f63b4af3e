package main

import (
	"strconv"
	"sync"
	"time"

	"github.com/hibiken/asynq"
)

// timeline holds the times at which handlers started, in order.
type timeline []time.Time

// first returns the first start, or the present if there has been none.
func (t timeline) first() time.Time {
	if len(t) == 0 {
		return time.Now()
	}
	return t[0]
}

// busiestSecond is the most starts in any span of one second, wherever it begins.
func (t timeline) busiestSecond() reading {
	most, from := 0, 0
	for i, at := range t {
		for at.Sub(t[from]) >= time.Second {
			from++
		}
		most = max(most, i-from+1)
	}
	return reading{"most starts in any second", float64(most), whole}
}

// quotaUsed is the starts beyond the burst that an unspent limit gives at once,
// as a share of what a rate per second allows from one time to another. So a
// perfect limiter scores 100% however short the run, and never more.
func (t timeline) quotaUsed(rate, burst int, from, to time.Time) reading {
	return reading{"quota used", float64(max(len(t)-burst, 0)) / (float64(rate) * to.Sub(from).Seconds()), percent}
}

// stall is the longest that any permit of a sliding window of rate a second lay
// idle while jobs waited, if all were free at a time. A permit is free again one
// second after the start that took it.
func (t timeline) stall(rate int, free time.Time) reading {
	var longest time.Duration
	for i, at := range t {
		if i >= rate {
			free = t[i-rate].Add(time.Second)
		}
		longest = max(longest, at.Sub(free))
	}
	return reading{"longest that a permit lay idle", longest.Seconds(), seconds}
}

// longestGap is the longest span without a start, from one time to another.
func (t timeline) longestGap(from, to time.Time) (longest time.Duration) {
	for _, at := range t {
		if at.After(from) && at.Before(to) {
			longest, from = max(longest, at.Sub(from)), at
		}
	}
	return max(longest, to.Sub(from))
}

// between counts the starts after one time and before another.
func (t timeline) between(from, to time.Time) (n int) {
	for _, at := range t {
		if at.After(from) && at.Before(to) {
			n++
		}
	}
	return n
}

// order holds the numbers of tasks, in the order in which they started.
type order struct {
	mu      sync.Mutex
	numbers []int
}

func (o *order) note(task *asynq.Task) {
	n, _ := strconv.Atoi(string(task.Payload())) // addNumbered wrote it
	o.mu.Lock()
	defer o.mu.Unlock()
	o.numbers = append(o.numbers, n)
}

// displaced counts the starts that were more than some places before and after their turn.
func (o *order) displaced(places int) (early, late int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for place, n := range o.numbers {
		if n-place > places {
			early++
		} else if place-n > places {
			late++
		}
	}
	return early, late
}
