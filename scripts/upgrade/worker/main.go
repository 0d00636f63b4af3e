// Worker is built against both the released commit and this tree, so it uses only
// the released API. It serves jobs until SIGTERM, or makes one live change:
//
//	worker ADDRESS serve
//	worker ADDRESS pause|resume|open|close NAME KEY
//	worker ADDRESS override NAME COUNT
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
	"github.com/jobthrottle/asynqthrottle/ratelimited"
	"github.com/jobthrottle/asynqthrottle/throttlesexceptions"
)

func main() {
	if err := run(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}

func run(addr, command string, args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	th, err := jobthrottle.New(rdb)
	if err != nil {
		return err
	}
	defer th.Close()
	switch admin := th.Admin(); command {
	case "serve":
		return serve(ctx, th, rdb)
	case "pause":
		return admin.PauseKey(ctx, args[0], args[1], time.Hour, "upgrade")
	case "resume":
		return admin.ResumeKey(ctx, args[0], args[1])
	case "open":
		return admin.OpenCircuit(ctx, args[0], args[1], time.Hour, "upgrade")
	case "close":
		return admin.CloseCircuit(ctx, args[0], args[1])
	case "override":
		count, err := strconv.Atoi(args[1])
		if err != nil {
			return err
		}
		return admin.Override(ctx, args[0], "sliding/1h", count, time.Hour, "upgrade")
	}
	return fmt.Errorf("unknown command %q", command)
}

func serve(ctx context.Context, th *jobthrottle.Throttler, rdb *redis.Client) error {
	if err := th.DefineAll(map[string]jobthrottle.Definition{
		"rate":    {Limits: []jobthrottle.Limit{jobthrottle.PerSecond(40), jobthrottle.PerSecond(20).PerKey()}},
		"slots":   {Limits: []jobthrottle.Limit{jobthrottle.Concurrent(2)}},
		"stacked": {Limits: []jobthrottle.Limit{jobthrottle.PerHour(1)}},
		"alone":   {Limits: []jobthrottle.Limit{jobthrottle.PerHour(1)}},
	}); err != nil {
		return err
	}
	tenant := func(_ context.Context, task *asynq.Task) (string, error) { return string(task.Payload()), nil }
	circuit := throttlesexceptions.New(th, 1, time.Hour, throttlesexceptions.Name("upstream"), throttlesexceptions.By(tenant))
	limit := func(name string) asynq.MiddlewareFunc { return ratelimited.New(th, name, ratelimited.By(tenant)) }
	record := func(ctx context.Context, task *asynq.Task) error {
		return rdb.HIncrBy(ctx, "test:ran", string(task.Payload()), 1).Err()
	}
	call := func(ctx context.Context, task *asynq.Task) error {
		err := rdb.SAdd(ctx, "test:at-once", rdb.Incr(ctx, "test:running").Val()).Err()
		time.Sleep(5 * time.Millisecond)
		return errors.Join(err, rdb.Decr(ctx, "test:running").Err(), record(ctx, task))
	}
	fail := func(context.Context, *asynq.Task) error { return errors.New("the upstream is down") }

	mux := asynq.NewServeMux()
	mux.Handle("call", jobthrottle.Wrap(asynq.HandlerFunc(call), circuit, limit("rate"), limit("slots")))
	mux.Handle("stacked", jobthrottle.Wrap(asynq.HandlerFunc(record), circuit, limit("rate"), limit("stacked")))
	mux.Handle("alone", jobthrottle.Wrap(asynq.HandlerFunc(record), limit("alone")))
	mux.Handle("fail", jobthrottle.Wrap(asynq.HandlerFunc(fail), circuit))
	srv := th.NewServer(asynq.Config{Concurrency: 8, LogLevel: asynq.WarnLevel})
	if err := srv.Start(mux); err != nil {
		return err
	}
	defer srv.Shutdown()
	if err := rdb.Incr(ctx, "test:started").Err(); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
