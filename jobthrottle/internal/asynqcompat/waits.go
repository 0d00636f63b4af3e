package asynqcompat

import (
	"hash/crc32"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/store"
)

// MaxWaits is how many of a ticket's waits are stored, so that its notes stay small.
const MaxWaits = 4

// Wait is how long a task has waited for one gate, up to its latest release.
type Wait struct {
	Gate GateMark
	For  time.Duration
	// Holding says that the latest release was this gate's too.
	Holding bool
}

// GateMark tells the few gates of one task apart.
type GateMark uint16

// MarkOf returns a gate's mark.
func MarkOf(id store.GateID) GateMark { return GateMark(crc32.ChecksumIEEE([]byte(id)) & 0xffff) }

// pack returns the milliseconds, then a bit for Holding, then 16 for the gate.
func (w Wait) pack() uint64 {
	n := uint64(max(w.For.Milliseconds(), 0))<<17 | uint64(w.Gate)
	if w.Holding {
		n |= 1 << 16
	}
	return n
}

func unpackWait(n uint64) Wait {
	return Wait{Gate: GateMark(n & 0xffff), Holding: n&(1<<16) != 0, For: time.Duration(min(n>>17, 1<<40)) * time.Millisecond}
}
