package main

import (
	"slices"
	"time"
)

// asynqLease is how long asynq's dequeue leases a task for.
const asynqLease = 30 * time.Second

// cause is why Redis had a task as active while no worker could finish it.
type cause string

const (
	crash     cause = "a crash"
	coma      cause = "a freeze beyond asynq's lease"
	failedAck cause = "a failed acknowledgement"
	lagged    cause = "replication lag"
)

// causeOf returns what interrupted a delivery, or nothing.
func (l *ledger) causeOf(d *delivery) cause {
	if d.interrupted == "" && d.held.meets(l.lag) {
		return lagged
	}
	return d.interrupted
}

// charges counts the job's deliveries for which asynq may spend a retry: those that
// were interrupted after it was admitted, or that a promoted replica did not see whole.
func (l *ledger) charges(job string) (n int) {
	for _, d := range l.deliveries[job] {
		if d.admitted && d.interrupted != "" || d.held.meets(l.lag) {
			n++
		}
	}
	return n
}

// explains reports whether there is evidence for an orphan whose lease ends at
// leaseEnd, in Unix seconds.
func (l *ledger) explains(job string, leaseEnd int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.lastDelivery(job)
	if last.interrupted != "" || slices.ContainsFunc(l.deliveries[job], func(d *delivery) bool { return d.held.meets(l.lag) }) {
		return true
	}
	// Its worker may never have heard of it. A lease that was never renewed gives
	// the second in which it was asked for.
	sent := instant(leaseEnd * 1e6).add(-asynqLease)
	asked := interval{sent, sent.add(2 * time.Second)}
	return last.held.From < asked.To && slices.ContainsFunc(l.deaf, asked.meets)
}
