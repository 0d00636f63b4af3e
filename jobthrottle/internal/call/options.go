package call

import (
	"fmt"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/fault"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/limit"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// Options are what a caller asks for besides a key.
type Options struct {
	Cost int64

	ReleaseAfter time.Duration
	Drop         bool
	MaxWait      time.Duration
	FailOpen     bool

	Queued bool // Room and Order were given
	Room   int64
	Order  int // OldestFirst or NewestFirst
}

// The orders of a wait queue.
const (
	OldestFirst = iota
	NewestFirst
)

// Defaults returns the options of a call that gives none.
func Defaults() Options { return Options{Cost: 1, MaxWait: store.Forever, Room: limit.MaxCount} }

// Check reports an option that is out of range.
func (c *Options) Check() error {
	switch {
	case c.Cost < 0:
		return fmt.Errorf("%w: cost is %d, want 0 or more", fault.ErrInvalidArgument, c.Cost)
	case c.Cost > limit.MaxCount:
		return fmt.Errorf("%w: cost is %d, want %d at most", fault.ErrCostTooHigh, c.Cost, int64(limit.MaxCount))
	case c.Room < 0:
		return fmt.Errorf("%w: queue limit is %d, want 0 or more", fault.ErrInvalidArgument, c.Room)
	case c.Order != OldestFirst && c.Order != NewestFirst:
		return fmt.Errorf("%w: order is %d, want OldestFirst or NewestFirst", fault.ErrInvalidArgument, c.Order)
	}
	return nil
}
