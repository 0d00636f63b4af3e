package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"time"
)

// report is what a run has measured so far.
type report struct {
	counts
	elapsed       time.Duration
	waiting, lost int
	dequeues      int64
}

func (r report) printProgress(out io.Writer) {
	note := ""
	if r.down {
		note = "   the API is down"
	}
	fmt.Fprintf(out, "%4.0fs %6d done %6d waiting%s\n", r.elapsed.Seconds(), r.done, r.waiting, note)
}

func (r report) print(out io.Writer) {
	fmt.Fprintf(out, "\nAfter %.1fs:\n", r.elapsed.Seconds())
	row := func(label string, n int) { fmt.Fprintf(out, "  %-22s%6d\n", label, n) }
	row("jobs done", r.done)
	row("jobs lost", r.lost)
	row("jobs still waiting", r.waiting)
	row("jobs done twice", r.repeated)
	row("most calls in a second", r.mostInASecond)
	row("most calls at once", r.mostAtOnce)
	row("429s", r.tooMany)
	row("calls into the outage", r.intoOutage)
	if r.done == 0 {
		return
	}
	fmt.Fprintf(out, "  %-22s%6.2f\n\n", "dequeues per job", float64(r.dequeues)/float64(r.done))
	fmt.Fprintf(out, "  %-12s%6s  %s\n", "tenant", "done", "the last after")
	for _, name := range slices.Sorted(maps.Keys(r.tenants)) {
		fmt.Fprintf(out, "  %-12q%6d  %.1fs\n", name, r.tenants[name].done, r.tenants[name].last.Seconds())
	}
	fmt.Fprintf(out, "\n%s\n", r.verdict())
}

func (r report) verdict() string {
	jobs, limits := "No job was lost", "no limit was exceeded"
	if r.lost > 0 {
		jobs = "Jobs were lost"
	}
	if r.mostInASecond > quota || r.mostAtOnce > slots {
		limits = "the API's limits were exceeded"
	}
	return jobs + ", and " + limits + "."
}

func (r report) err() error {
	if r.lost > 0 {
		return fmt.Errorf("%d jobs were lost", r.lost)
	}
	return nil
}
