package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jobthrottle/asynqthrottle/jobthrottle/config"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/throttletest"
)

// largeFile is a file in which some parts repeat. A part that has a # is repeated,
// with a number in its place, and an @ is repeated as it is.
type largeFile struct {
	name  string
	parts []string
	want  string // in the error
}

const fifteen = "[1/s, 1/2s, 1/3s, 1/4s, 1/5s, 1/6s, 1/7s, 1/8s, 1/9s, 1/10s, 1/11s, 1/12s, 1/13s, 1/14s, 1/15s]"

var largeFiles = []largeFile{
	{"limiters", []string{"limiters:\n", "  l#: #/s\n"}, ""},
	{"long limits", []string{"limiters:\n", "  l#: {rate: #/min, algorithm: gcra}\n"}, ""},
	{"JSON", []string{`{"limiters": {`, `"l#": "#/s",`, `"last": "1/s"}}`}, ""},
	{"keys", []string{"limiters:\n a:\n  limits: [9/s, 1/s per key]\n  keys:\n", "   k#: #/s\n"}, ""},
	{"keys under many limits", []string{"limiters:\n a:\n  limits: " + fifteen + "\n  keys:\n", "   k#: #/s\n"}, ""},
	{"circuits", []string{"circuits:\n", "  c#: {failures: 1, decay: #s}\n"}, ""},
	{"bindings", []string{"limiters: {a: 1/s}\ntasks:\n", "  t#: a\n"}, ""},
	{"one task's limiters", []string{"limiters:\n", "  l#: 1/s\n", "tasks:\n t:\n", "  - l#\n", "  - l1\n"}, "duplicate limiter"},
	{"one task's circuits", []string{"circuits:\n", " c#: {failures: 1, decay: 1s}\n", "tasks:\n t:\n  circuit:\n", "  - c#\n", "  - c1\n"}, "duplicate circuit"},
	{"slips", []string{"limiters:\n", "  crm#: 1/s\n", "tasks:\n", "  t#: cmr#\n"}, `did you mean "crm1"`},
	{"long slips", []string{"limiters:\n", "  " + strings.Repeat("x", 90) + "#: 1/s\n", "tasks:\n", "  t#: " + strings.Repeat("x", 89) + "y#\n"}, "did you mean"},
	{"one slip again", []string{"limiters:\n", "  crm#: 1/s\n", "tasks: {t: [", "@cmr1, ", "]}"}, `did you mean "crm1"`},
	{"unknown keys", []string{"limitre#: 1\n"}, "unknown key"},
	{"too many limits", []string{"limiters: {a: [", "1/#s, ", "]}"}, "want 16 at most"},
	{"nested merges", []string{"limiters: " + strings.Repeat("{<<: ", 1000) + "{", "l#: 1/s, ", strings.Repeat("}", 1001)}, ""},
	{"bad syntax at the end", []string{"limiters:\n", "  l#: 1/s\n", " x: 1/s\n"}, "not valid YAML"},
}

// text returns the file, with as many repeats as fit in size bytes.
func (f largeFile) text(size int) []byte {
	written := make([]strings.Builder, len(f.parts))
	for i, total := 1, 0; total < size-200; i++ {
		for p, part := range f.parts {
			if i == 1 || strings.ContainsAny(part, "#@") {
				n, _ := written[p].WriteString(strings.ReplaceAll(strings.TrimPrefix(part, "@"), "#", fmt.Sprint(i)))
				total += n
			}
		}
	}
	var text []byte
	for p := range written {
		text = append(text, written[p].String()...)
	}
	return text
}

func (f largeFile) check(tb testing.TB, err error) {
	if f.want == "" {
		require.NoError(tb, err)
	} else {
		require.ErrorContains(tb, err, f.want)
	}
}

func TestLargeFiles(t *testing.T) {
	t.Parallel()
	for _, f := range largeFiles {
		t.Run(f.name, func(t *testing.T) {
			_, err := config.Check(write(t, string(f.text(16<<10))))
			f.check(t, err)
		})
	}
}

// BenchmarkLoad loads files of the largest size, each of which should take under a second.
func BenchmarkLoad(b *testing.B) {
	for _, f := range largeFiles {
		b.Run(f.name, func(b *testing.B) {
			text := f.text(1 << 20)
			for b.Loop() {
				b.StopTimer()
				th := throttletest.New(b).Throttler()
				b.StartTimer()
				_, err := config.LoadBytes(th, "large.yaml", text)
				b.StopTimer()
				f.check(b, err)
				require.NoError(b, th.Close())
				b.StartTimer()
			}
		})
	}
}
