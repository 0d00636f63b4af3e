package main

import (
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

//go:embed limits.yaml
var builtInLimits []byte

const (
	roleBoth, roleWorker, roleProducer = "both", "worker", "producer"

	mostJobs = 1_000_000
)

type options struct {
	redisURL, role, config, listen string
	jobs                           int
	outage, timeout                time.Duration
}

// errUsage is a mistake that the flag package has already reported.
var errUsage = errors.New("bad usage")

func parseFlags(args []string, usage io.Writer) (o options, err error) {
	f := flag.NewFlagSet("example", flag.ContinueOnError)
	f.SetOutput(usage)
	f.StringVar(&o.redisURL, "redis", "", "use the Redis at this redis:// or rediss:// `URL`, and its queue \""+queue+"\" (default: an embedded one)")
	f.StringVar(&o.role, "role", roleBoth, "with -redis, run only the `role` \"producer\", or only a \"worker\" with an API of its own, until interrupted")
	f.StringVar(&o.config, "config", "", "read the limits from this `file` (default: the built-in limits.yaml)")
	f.StringVar(&o.listen, "listen", "", "stay up, with the monitor, asynqmon and metrics at this loopback `address`, such as 127.0.0.1:8080")
	f.IntVar(&o.jobs, "jobs", 160, "the big tenant's jobs")
	f.DurationVar(&o.outage, "outage", 4*time.Second, "how long the API is down")
	f.DurationVar(&o.timeout, "timeout", time.Minute, "give up after this long, unless staying up")
	if err := f.Parse(args); err != nil {
		return o, errors.Join(errUsage, err)
	}
	switch {
	case f.NArg() > 0:
		err = errors.New("it takes only flags, such as -redis URL; see -help") // the argument may hold a password
	case o.role != roleBoth && o.role != roleWorker && o.role != roleProducer:
		err = fmt.Errorf("-role is %q, want worker, producer or both", o.role)
	case o.role != roleBoth && o.redisURL == "":
		err = fmt.Errorf("-role %s needs -redis, since no other process can see the embedded Redis", o.role)
	case o.jobs < 0 || o.jobs > mostJobs:
		err = fmt.Errorf("-jobs is %d, want 0 to %d", o.jobs, mostJobs)
	case o.outage < 0:
		err = fmt.Errorf("-outage is %v, want 0 or more", o.outage)
	case o.timeout <= 0:
		err = fmt.Errorf("-timeout is %v, want more than 0", o.timeout)
	case o.listen != "" && o.role == roleProducer:
		err = errors.New("-listen needs a worker, and the producer alone exits at once")
	case o.listen != "":
		if host, _, bad := net.SplitHostPort(o.listen); bad != nil || !isLoopback(host) {
			err = fmt.Errorf("-listen is %q, want a loopback address such as 127.0.0.1:8080, since the monitor has no password", o.listen)
		}
	}
	return o, err
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// limits returns the config file's name and content.
func (o options) limits() (string, []byte, error) {
	if o.config == "" {
		return "limits.yaml", builtInLimits, nil
	}
	f, err := os.Open(o.config)
	if err != nil {
		return "", nil, fmt.Errorf("-config: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, 2<<20)) // enough for the loader to refuse a large one
	return o.config, data, err
}
