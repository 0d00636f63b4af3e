package inspect

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/fault"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// Task is what is known of a task in one queue.
type Task struct {
	ID, Queue, Type string
	State, Reason   string
	Waited          time.Duration

	InLine   bool
	Name     string
	Circuit  bool
	Key      string
	Place    int
	StartsIn time.Duration
}

// Task describes the task with an ID, in each queue that has one. It returns
// none if there is no such task.
func (f *Fleet) Task(ctx context.Context, id string) ([]Task, error) {
	if f.Catalog.Gates.Closed() {
		return nil, fault.ErrClosed
	}
	tasks, err := f.tasks(ctx, id)
	return tasks, fault.FromRedis(ctx, err)
}

func (f *Fleet) tasks(ctx context.Context, id string) (tasks []Task, err error) {
	if err := f.Catalog.Gates.Store.SyncClock(ctx); err != nil {
		return nil, err
	}
	queues, err := f.Queues.Names(ctx)
	if err != nil {
		return nil, err
	}
	slices.Sort(queues)
	for _, queue := range queues {
		info, err := f.Queues.TaskInfo(ctx, queue, id)
		if errors.Is(err, asynq.ErrTaskNotFound) || errors.Is(err, asynq.ErrQueueNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		s := Task{ID: id, Queue: queue, Type: info.Type, State: info.State.String(), Reason: info.LastErr, StartsIn: store.Forever}
		if !info.NextProcessAt.IsZero() {
			s.StartsIn = max(-f.Catalog.Gates.Since(info.NextProcessAt), 0)
		}
		if info.State == asynq.TaskStateRetry || info.State == asynq.TaskStatePending {
			if err := f.addWait(ctx, &s); err != nil {
				return nil, err
			}
		}
		tasks = append(tasks, s)
	}
	return tasks, nil
}

// addWait adds what the task's ticket says.
func (f *Fleet) addWait(ctx context.Context, s *Task) error {
	ticket, err := f.Queues.Ticket(ctx, s.Queue, s.ID)
	if err != nil || ticket.Since == 0 {
		return err
	}
	s.Waited = f.Catalog.Gates.Ago(ticket.Since)
	// A job with several gates is shown at the first in whose line it stands.
	for _, seat := range ticket.Seats {
		if err := f.addPlace(ctx, s, seat); err != nil || s.Place > 0 {
			return err
		}
	}
	return nil
}

func (f *Fleet) addPlace(ctx context.Context, s *Task, seat asynqcompat.Seat) error {
	realm, err := f.Catalog.Gates.Store.KnownRealm(ctx, f.Catalog.Gates.QueueRedis)
	if err != nil {
		return err
	}
	g, op := f.Catalog.Gates.Gate(seat.Gate), seat.Op(store.Locate, store.QueueIn(realm, s.Queue), s.ID)
	reply, err := g.Store.Do(ctx, op)
	if err != nil || !reply.Granted && reply.Place == 0 {
		return err
	}
	s.InLine, s.Name, s.Circuit, s.Key, s.StartsIn = true, g.Name, g.ID.IsCircuit(), seat.Key.Text(), 0
	if reply.Granted {
		return nil
	}
	// The first answer has the line's plan, whose keys the second can then declare.
	plan, err := store.ParsePlan(string(reply.Text))
	if err != nil {
		return err
	}
	slots := plan.Only(func(l store.Limit) bool { return l.Algorithm == store.Concurrent }).Limits
	op.Plan, s.Place = plan.Only(func(l store.Limit) bool { return l.Algorithm != store.Concurrent }), int(reply.Place)
	replies, err := g.Store.DoAll(ctx, append(inspections(slots, seat.Key, s.Place), op))
	if err != nil {
		return err
	}
	_, history, err := traffic(ctx, g)
	if err != nil {
		return err
	}
	s.StartsIn = replies[len(slots)].ETA
	for i, l := range slots {
		s.StartsIn = max(s.StartsIn, startsIn(l, replies[i], s.Place, history))
	}
	return nil
}
