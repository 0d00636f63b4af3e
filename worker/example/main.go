// Example runs two throttled workers against a fake API, and reports what that
// API saw. It needs nothing installed:
//
//	go run ./worker/example
//
// The API takes 20 calls in any second and 3 at once, and has one outage. So each
// job passes a circuit, a rate limit and a concurrency limit, inside logging
// middleware that formats errors with %v. A big tenant's jobs are ahead of four
// small tenants', and no job has a retry to spare. The exit status is 1 if a job
// was lost or time ran out.
//
// To watch it in a browser, or to run its parts as processes on a Redis of yours:
//
//	go run ./worker/example -listen 127.0.0.1:8080
//	go run ./worker/example -redis "$REDIS_URL" -role worker
//	go run ./worker/example -redis "$REDIS_URL" -role producer
//
// worker.go and limits.yaml are the parts to copy.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal kills it
	o, err := parseFlags(os.Args[1:], os.Stderr)
	if err == nil {
		err = run(ctx, o, os.Stdout)
	}
	switch {
	case err == nil, errors.Is(err, flag.ErrHelp):
	case errors.Is(err, errUsage):
		os.Exit(2)
	default:
		fmt.Fprintln(os.Stderr, "example:", err)
		os.Exit(1)
	}
}
