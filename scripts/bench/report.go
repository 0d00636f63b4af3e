package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
)

const (
	met    = "met"
	missed = "**missed**"
)

// figure is one line of a suite's table. One with no target is for information.
type figure struct {
	measure, ours, peer, target, verdict string

	value float64
	// versus, if set, makes a further figure of this one's value and the peer's.
	versus func(ours, theirs float64) figure
}

// unit prints a value.
type unit func(float64) string

func whole(v float64) string {
	text := strconv.FormatFloat(v, 'f', 0, 64)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func decimal(v float64) string      { return fmt.Sprintf("%.2f", v) }
func times(v float64) string        { return fmt.Sprintf("%.2fx", v) }
func percent(v float64) string      { return fmt.Sprintf("%.1f%%", 100*v) }
func seconds(v float64) string      { return fmt.Sprintf("%.2f s", v) }
func milliseconds(v float64) string { return fmt.Sprintf("%.1f ms", 1e3*v) }
func microseconds(v float64) string { return fmt.Sprintf("%.1f µs", 1e6*v) }
func size(v float64) string         { return whole(v) + " B" }
func kilobytes(v float64) string    { return whole(v/1000) + " kB" }

// reading is a value that was measured, not yet held against a target.
type reading struct {
	measure string
	value   float64
	unit    unit
}

func (r reading) plain() figure {
	return figure{measure: r.measure, ours: r.unit(r.value), value: r.value}
}

func (r reading) atLeast(bound float64) figure { return r.judged("≥ ", bound, r.value >= bound) }
func (r reading) above(bound float64) figure   { return r.judged("> ", bound, r.value > bound) }
func (r reading) atMost(bound float64) figure  { return r.judged("≤ ", bound, r.value <= bound) }
func (r reading) exactly(want float64) figure  { return r.judged("", want, r.value == want) }

// atMostTimes holds the reading against a multiple of bare asynq's.
func (r reading) atMostTimes(bound float64) figure {
	f := r.plain()
	f.versus = func(ours, theirs float64) figure {
		return reading{"against bare asynq", ours / theirs, times}.atMost(bound)
	}
	return f
}

func (r reading) judged(relation string, bound float64, ok bool) figure {
	f := r.plain()
	f.target, f.verdict = relation+r.unit(bound), missed
	if ok {
		f.verdict = met
	}
	return f
}

// table is a Markdown table, of which the first row is the header.
type table [][]string

func (t *table) addFigures(title string, figures []figure) {
	for _, f := range figures {
		*t = append(*t, []string{title, f.measure, f.ours, f.peer, f.target, f.verdict})
		title = ""
	}
}

func (t table) String() string {
	var b strings.Builder
	escape := strings.NewReplacer("|", `\|`, "\n", " ")
	rule := slices.Repeat([]string{"---"}, len(t[0]))
	for _, cells := range slices.Concat(t[:1], table{rule}, t[1:]) {
		for _, cell := range cells {
			b.WriteString("| " + escape.Replace(cell) + " ")
		}
		b.WriteString("|\n")
	}
	return b.String()
}

// describeSetup names the hardware and the versions.
func describeSetup(ctx context.Context, s *settings) (string, error) {
	b, err := startBench(s, place{})
	if err != nil {
		return "", err
	}
	defer b.close() // each row reports the same failure
	server, err := info(ctx, b.nodes[0], "server")
	if err != nil {
		return "", err
	}
	versions := []string{"Redis " + server["redis_version"], runtime.Version()}
	if valkey := server["valkey_version"]; valkey != "" {
		versions[0] = "Valkey " + valkey
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		compared := regexp.MustCompile(`/(asynq|go-redis|redis_rate|throttled|ulule/limiter)(/v\d+)?$`)
		for _, dep := range build.Deps {
			if name := compared.FindStringSubmatch(dep.Path); name != nil {
				versions = append(versions, name[1]+" "+dep.Version)
			}
		}
	}
	processor := "an unknown processor"
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpuinfo); model != nil {
		processor = string(model[1])
	}
	text := fmt.Sprintf("%d cores of %s, %s/%s, shared with the server on loopback.\n%s.",
		runtime.NumCPU(), processor, runtime.GOOS, runtime.GOARCH, strings.Join(versions, ", "))
	if b.scale != 1 {
		text += fmt.Sprintf("\n**The large backlogs and key sets are %g times the size stated.**", b.scale)
	}
	return text, nil
}
