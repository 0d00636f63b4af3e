package jobthrottle

import (
	"context"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/asynqcompat"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/inspect"
)

// FlowStatus counts what a [Producer]'s flows hold back in one queue.
type FlowStatus struct {
	Queue string
	// Sequences includes those that are Halted. Debounces are the keys that are not due yet.
	Sequences, Halted, Debounces int
}

// SequenceStatus describes a sequence that has tasks.
type SequenceStatus struct {
	Name, Queue string
	// Length counts the head too.
	Length int
	// Head is the ID of its first task, which has that Type, and that State in asynq.
	Head, Type, State string
	// Waited is how long that task has been the head.
	Waited time.Duration
	// Halted says that the head was archived, and has [Flow.HaltOnArchive].
	Halted bool
	// WaitsFor says, for people, what keeps the sequence from moving.
	WaitsFor string
}

// DebounceStatus describes a debounce key whose task is not due yet.
type DebounceStatus struct {
	Key, Queue, Sequence string
	// ID and Type are its task's.
	ID, Type string
	// Events counts the tasks that were merged, of which the first came Waited ago.
	Events        int
	Waited, DueIn time.Duration
}

// Flows counts the sequences and debounce keys of every queue, sorted by name.
func (a *Admin) Flows(ctx context.Context) ([]FlowStatus, error) {
	flows, err := a.fleet.Flows(ctx)
	return each(flows, func(f asynqcompat.Flows) FlowStatus { return FlowStatus(f) }), err
}

// Sequences returns up to n (at most 200) of a queue's sequences from an offset, and
// how many there are. Those that have not moved for longest come first.
func (a *Admin) Sequences(ctx context.Context, queue string, offset, n int) (sequences []SequenceStatus, total int, err error) {
	page, total, err := a.fleet.Sequences(ctx, queue, offset, n)
	return each(page, func(s inspect.Sequence) SequenceStatus { return SequenceStatus(s) }), total, err
}

// Sequence describes one sequence. One with no tasks is [ErrUndefined].
func (a *Admin) Sequence(ctx context.Context, queue, name string) (SequenceStatus, error) {
	s, err := a.fleet.Sequence(ctx, queue, name)
	return SequenceStatus(s), err
}

// SkipSequence lets a sequence go on without its head, which is left archived. It is
// [ErrInvalidArgument] if the head is running, or is not the task with that ID: so a
// call that is repeated skips no other.
func (a *Admin) SkipSequence(ctx context.Context, queue, name, head string) error {
	return a.fleet.SkipSequence(ctx, queue, name, head)
}

// ResumeSequence runs the head of a halted sequence once more. It is
// [ErrInvalidArgument] if the sequence is not halted.
func (a *Admin) ResumeSequence(ctx context.Context, queue, name string) error {
	return a.fleet.ResumeSequence(ctx, queue, name)
}

// Debounces returns up to n (at most 200) of a queue's debounce keys from an offset,
// the soonest due first, and how many there are.
func (a *Admin) Debounces(ctx context.Context, queue string, offset, n int) (debounces []DebounceStatus, total int, err error) {
	page, total, err := a.fleet.Debounces(ctx, queue, offset, n)
	return each(page, func(d inspect.Debounce) DebounceStatus { return DebounceStatus(d) }), total, err
}
