package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
)

// victimVariable makes this program the worker that is killed. It holds a
// killPoint and the address of the parent's Redis.
const victimVariable = "JOBTHROTTLE_BENCH_VICTIM"

const killRate = 10

type killPoint string

const (
	afterGrant   killPoint = "grant"
	afterWake    killPoint = "wake"
	afterDequeue killPoint = "dequeue"
)

// killed leaves a line, with its whole quota free, to one worker in a child
// process, so that it is sure to be the one that grants. Another starts at its death.
// A job that it had dequeued is asynq's to recover, by its 30 s lease, and is
// counted apart.
func killed(point killPoint) story {
	return func(s *scene) []figure {
		const n = 3 * killRate
		c := perSecond(killRate, 1, killRate)
		resume := s.hold(c)
		s.add(n, job)
		first := s.start(c)
		s.parked(n)
		first.server.Shutdown()
		resume()

		s.check(runVictim(s.ctx, point, s.addrs[0]))
		death, held := time.Now(), s.queue().Active
		s.start(c)
		s.finish(n-held, atRate(n, killRate), job)
		starts := s.started(job)
		return []figure{
			starts.stall(killRate, death).atMost(3), starts.busiestSecond().atMost(killRate),
			reading{"jobs that died with it, left to asynq's lease", float64(held), whole}.plain(),
		}
	}
}

func runVictim(ctx context.Context, point killPoint, addr string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, program)
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s %s", victimVariable, point, addr))
	output, err := cmd.CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && !exit.Exited() {
		return nil
	}
	return errors.Join(fmt.Errorf("the worker was not killed after its %s: %s", point, output), err)
}

// playVictim does not return if this process was started by runVictim.
func playVictim() {
	if point, addr, ok := strings.Cut(os.Getenv(victimVariable), " "); ok {
		fmt.Fprintln(os.Stderr, victim(killPoint(point), addr))
		os.Exit(1)
	}
}

// victim returns only if it could not reach its point.
func victim(point killPoint, addr string) error {
	self, err := os.FindProcess(os.Getpid())
	if err != nil {
		return err
	}
	reach := func(here killPoint) {
		if here == point && self.Kill() == nil {
			select {}
		}
	}
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	rdb.AddHook(hook(func(cmds []redis.Cmder, send func() error) error {
		// Only the script that wakes granted jobs is given these words.
		if len(cmds) == 0 || !slices.ContainsFunc(cmds[0].Args(), func(arg any) bool { return arg == "alone" || arg == "front" }) {
			return send()
		}
		reach(afterGrant)
		err := send()
		if err == nil {
			reach(afterWake)
		}
		return err
	}))
	th, err := jobthrottle.New(rdb)
	if err != nil {
		return err
	}
	if err := th.Define(api, jobthrottle.PerSecond(killRate)); err != nil {
		return err
	}
	// The handler stands where the gate would, and never claims.
	if err := th.NewServer(serverConfig(killRate)).Start(asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
		reach(afterDequeue)
		select {}
	})); err != nil {
		return err
	}
	time.Sleep(10 * time.Second)
	return errors.New("it never got there")
}
