package main

import (
	"math/rand/v2"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// The signals with which the parent sets a worker's trap.
const (
	killSoon   = syscall.SIGUSR1
	freezeSoon = syscall.SIGUSR2
)

// trapPatience is how long a trap waits for a batch. An idle worker is caught without one.
const trapPatience = 500 * time.Millisecond

// trap has a worker kill or freeze itself in the middle of a batch: just before
// it writes several tasks, just after it has taken several, or a moment later.
// A signal from outside would mostly find it idle.
type trap struct {
	*journal
	mu     sync.Mutex
	spring func() // nil unless the trap is set
}

// listen sets the trap at each signal, until stop is called.
func (t *trap) listen() (stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, killSoon, freezeSoon)
	go func() {
		for sig := range signals {
			spring := sync.OnceFunc(func() { t.strike(sig) })
			t.mu.Lock()
			t.spring = spring
			t.mu.Unlock()
			time.AfterFunc(trapPatience, spring)
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}

func (t *trap) strike(sig os.Signal) {
	blow := syscall.SIGKILL
	if sig == freezeSoon {
		blow = syscall.SIGSTOP
		t.write(entry{Kind: frozen})
	}
	if err := syscall.Kill(os.Getpid(), blow); err != nil {
		panic(err)
	}
}

// pass is called on either side of a call to Redis, with how many tasks it carries.
func (t *trap) pass(tasks int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.spring == nil || tasks < 2 {
		return
	}
	if rand.N(2) == 0 {
		t.spring()
	} else {
		time.AfterFunc(rand.N(time.Millisecond), t.spring)
	}
	t.spring = nil
}
