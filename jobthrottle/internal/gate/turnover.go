package gate

import (
	"sync/atomic"
	"time"
)

// Turnover follows how long this process's jobs hold a gate's slots. While slots
// change hands quickly, the time that a woken job takes to come would idle them.
// So a job or two are woken ahead, and wait in their workers for the next slots.
type Turnover struct {
	typical atomic.Int64 // a moving average in nanoseconds; 0 if none is known
	// Freed is signalled when this process has freed a slot.
	Freed chan struct{}
}

// Note adds how long a slot was held, or has been at least.
func (t *Turnover) Note(held time.Duration) {
	held = max(held, 1)
	if old := t.typical.Load(); 2*old > int64(held) {
		held = time.Duration(old - (old-int64(held))/4) // a far longer one counts at once
	}
	t.typical.Store(int64(held))
}

// Forget is for a slot that is taking longer than was thought.
func (t *Turnover) Forget() { t.typical.Store(0) }

// Typical returns how long a slot is usually held, or 0 if that is not known.
func (t *Turnover) Typical() time.Duration { return time.Duration(t.typical.Load()) }
