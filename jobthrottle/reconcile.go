package jobthrottle

import (
	"context"
	"slices"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// The lines and asynq's queues cannot change in one step, so either may have a
// job that the other lacks. A sweep mends the lines and a finder the queues.
// Both sample slowly, and hurry for as long as they find something.

const (
	sweepInterval = 2 * time.Second
	sweptLines    = 32
	sweptJobs     = 256
	foundPage     = 50
)

// sweep takes the jobs that were deleted or archived out of a gate's lines, and
// brings the lines under this worker's limits.
type sweep struct {
	*server
	gate   *store.Gate
	urgent bool
	offset int64
	last   time.Time
}

func newSweep(s *server, g *store.Gate) *sweep { return &sweep{server: s, gate: g, last: time.Now()} }

func (s *sweep) step(ctx context.Context, realm store.Token) error {
	if !s.urgent && time.Since(s.last) < sweepInterval {
		return nil
	}
	hurry := s.urgent
	s.urgent, s.last = false, time.Now()
	lines, err := s.gate.Lines(ctx, s.offset, sweptLines)
	if err != nil {
		return err
	}
	depth := int64(1)
	if hurry {
		depth = sweptJobs / int64(max(len(lines), 1))
	}
	heads, err := s.gate.Heads(ctx, lines, depth)
	if err != nil {
		return err
	}
	gone, err := s.goneAmong(ctx, realm, heads)
	if err != nil {
		return err
	}
	outdated := s.outdatedAmong(realm, lines)
	if s.urgent = len(gone) > 0; !s.urgent {
		if s.offset += sweptLines; len(lines) < sweptLines {
			s.offset = 0
		}
		s.urgent = len(outdated) > 0 && s.offset > 0
	}
	_, err = s.gate.DoAll(ctx, append(gone, outdated...))
	return err
}

// outdatedAmong finds the lines that a worker with other limits saw last, as in
// a rolling deploy. They would otherwise keep those after it has gone.
func (s *sweep) outdatedAmong(realm store.Token, lines []store.Line) (ops []store.Op) {
	def := s.th.definitionOf(s.gate.ID())
	if def == nil || def.Dynamic() {
		return nil
	}
	for _, line := range lines {
		queue := s.queues[line.Queue.Name()]
		served := line.Queue.Realm() == realm && queue != nil && s.isPolled(queue, time.Now())
		if plan := def.FixedRules(line.Key).Plan; served && line.Route != store.PauseRoute && plan.Text != line.Plan.Text {
			ops = append(ops, store.Op{Kind: store.Replan, Plan: plan, Key: line.Key, Job: store.Job{Queue: line.Queue, Route: line.Route}})
		}
	}
	return ops
}

func (s *sweep) goneAmong(ctx context.Context, realm store.Token, heads []store.Op) (gone []store.Op, err error) {
	byQueue := map[store.Queue][]store.Op{}
	for _, op := range heads {
		if op.Task == store.None {
			gone = append(gone, op)
		} else if op.Queue.Realm() == realm {
			byQueue[op.Queue] = append(byQueue[op.Queue], op)
		}
	}
	for queue, ops := range byQueue {
		ids := make([]string, len(ops))
		for i, op := range ops {
			ids[i] = op.Task.Text()
		}
		states, _, err := s.th.queues.Wake(ctx, asynqcompat.Look, queue.Name(), ids)
		if err != nil {
			return nil, err
		}
		for i, state := range states {
			if state == asynqcompat.Gone {
				gone = append(gone, ops[i])
			}
		}
	}
	return gone, nil
}

// finder wakes the parked jobs that no line knows of, as after Redis lost the
// limiters' keys. They would otherwise sleep out their whole delays.
type finder struct {
	*waker
	urgent  bool // this pass over the queue has found some
	queue   int
	offsets []int64
}

func newFinder(w *waker) *finder { return &finder{waker: w, offsets: make([]int64, len(w.names))} }

// search reads one page of a queue's retry set or, while urgent, as many as fit
// between two patrols.
func (f *finder) search(ctx context.Context) error {
	for until := time.Now().Add(patrolInterval); ; {
		if err := f.page(ctx); err != nil || !f.urgent || time.Now().After(until) {
			return err
		}
	}
}

func (f *finder) page(ctx context.Context) error {
	name, offset := f.names[f.queue], &f.offsets[f.queue]
	waiters, more, err := f.th.queues.Waiters(ctx, name, *offset, foundPage)
	if err != nil {
		return err
	}
	// A job that Redis would only refuse again is best left to its own delay.
	if f.th.gates.Health.FailedLately() {
		f.urgent = false
		return nil
	}
	lost, err := f.lostAmong(ctx, name, waiters)
	if err != nil {
		return err
	}
	if len(lost) > 0 {
		if _, _, err := f.th.queues.Wake(ctx, asynqcompat.ToBack, name, lost); err != nil {
			return err
		}
	}
	switch {
	case len(lost) > 0 && !f.urgent:
		f.urgent, *offset = true, 0 // the earliest are due first
	case more:
		*offset += foundPage - int64(len(lost))
	default:
		f.urgent, *offset = false, 0
	}
	if !f.urgent {
		f.queue = (f.queue + 1) % len(f.names)
	}
	return nil
}

func (f *finder) lostAmong(ctx context.Context, name string, waiters []asynqcompat.Waiter) (lost []string, err error) {
	if len(waiters) == 0 {
		return nil, nil
	}
	queue, err := f.server.queue(ctx, name)
	if err != nil {
		return nil, err
	}
	byGate := map[store.GateID][]store.Op{}
	for _, w := range waiters {
		seat := w.Ticket.Seats[0]
		byGate[seat.Gate] = append(byGate[seat.Gate], seat.Op(store.Locate, queue, w.ID))
	}
	for id, ops := range byGate {
		replies, err := f.th.gates.Gate(id).Store.DoAll(ctx, ops)
		if err != nil {
			return nil, err
		}
		for i, reply := range replies {
			if !reply.Granted && reply.Place == 0 {
				lost = append(lost, ops[i].Task.Text())
			}
		}
		if slices.ContainsFunc(replies, func(r store.Reply) bool { return r.Granted || r.Place > 0 }) {
			f.watch(id) // its worker may have died before it could announce the line
		}
	}
	return lost, nil
}
