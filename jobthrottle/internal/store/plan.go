package store

import (
	"fmt"
	"strings"
	"time"
)

// Algorithm names a file in lua/algorithm.
type Algorithm string

// The algorithms, with what each makes of [Limit.Extra].
const (
	Sliding    Algorithm = "sliding"
	Fixed      Algorithm = "fixed"
	Aligned    Algorithm = "aligned"    // 1
	GCRA       Algorithm = "gcra"       // the burst
	Tokens     Algorithm = "token"      // tokens for each window
	Manual     Algorithm = "manual"     // the first balance
	Concurrent Algorithm = "concurrent" // nothing; Window is the lease
	Circuit    Algorithm = "circuit"    // the probe's lease in microseconds
)

// Timed reports whether the algorithm counts permits over a window of time.
func (a Algorithm) Timed() bool { return a != Manual && !a.Leased() }

// Leased reports whether the algorithm's permits must be returned.
func (a Algorithm) Leased() bool { return a == Concurrent || a == Circuit }

// Scope says who shares a limit's bucket.
type Scope uint8

// The scopes.
const (
	Overall Scope = iota
	PerKey
	Named
)

// Limit is one valid limit.
type Limit struct {
	Algorithm Algorithm
	Scope     Scope
	Bucket    Token // for the scope Named
	Count     int64
	Window    time.Duration
	Extra     int64
	Policy    CircuitPolicy
}

// ID names a limit by algorithm, window and scope, such as "sliding/1m/key".
// It leaves out the count, so that a changed count keeps what was spent.
func (l Limit) ID() string {
	id := string(l.Algorithm)
	if l.Algorithm.Timed() {
		id += "/" + ShortDuration(l.Window)
	}
	return id + [...]string{Overall: "", PerKey: "/key", Named: "/bucket"}[l.Scope]
}

// Capacity is the largest cost that the limit can admit at once.
func (l Limit) Capacity() int64 {
	if l.Algorithm == GCRA {
		return l.Extra
	}
	return l.Count
}

// ShortDuration writes a duration without its zero parts: "1m", not "1m0s".
func ShortDuration(d time.Duration) string {
	s := d.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

// Plan is the limits that apply to a call. It is immutable.
type Plan struct {
	Limits []Limit
	// Text is how scripts and stored records spell the plan.
	Text string
	// Keyed reports whether callers with different keys may use different buckets.
	Keyed bool
	// Leased reports whether a permit holds a lease.
	Leased bool
	// Buckets is the same for two plans that are not Keyed if they count in the same buckets.
	Buckets string

	timed   bool     // every limit is, so allow.lua can decide it
	rates   string   // the limits as allow.lua reads them
	buckets []string // each bucket's name, less the caller's key
}

// NewPlan returns the plan of some limits. With none, it admits everything.
func NewPlan(limits ...Limit) *Plan {
	p := &Plan{Limits: limits, Text: string(None), timed: len(limits) > 0}
	parts := make([]string, len(limits))
	for i, l := range limits {
		id, scope, suffix := l.ID(), "", ""
		switch l.Scope {
		case PerKey:
			scope, suffix = "*", ":"
		case Named:
			scope = ":" + string(l.Bucket)
			suffix = scope
		case Overall:
		}
		parts[i] = fmt.Sprintf("%s,%s,%d,%d,%d", id, scope, l.Count, l.Window.Microseconds(), l.Extra) + l.Policy.text()
		p.rates += fmt.Sprintf(" %s %d %d %d", l.Algorithm, l.Count, l.Window.Microseconds(), l.Extra)
		p.buckets = append(p.buckets, id+suffix)
		p.Keyed = p.Keyed || l.Scope != Overall
		p.Leased = p.Leased || l.Algorithm.Leased()
		p.timed = p.timed && l.Algorithm.Timed()
	}
	if len(parts) > 0 {
		p.Text, p.Buckets = strings.Join(parts, ";"), strings.Join(p.buckets, ";")
	}
	return p
}

// ParsePlan reads a [Plan.Text].
func ParsePlan(text string) (*Plan, error) {
	if text == string(None) {
		return NewPlan(), nil
	}
	var limits []Limit
	for part := range strings.SplitSeq(text, ";") {
		f := fields{rest: part, sep: ","}
		id, scope := f.text(), f.text()
		name, _, _ := strings.Cut(id, "/")
		l := Limit{Algorithm: Algorithm(name), Count: f.int(), Window: micros(f.int()), Extra: f.int()}
		l.Policy = parsePolicy(f.rest)
		if scope == "*" {
			l.Scope = PerKey
		} else if bucket, ok := strings.CutPrefix(scope, ":"); ok {
			l.Scope, l.Bucket = Named, Token(bucket)
		}
		if f.bad {
			return nil, fmt.Errorf("%w: limits %q", ErrReply, text)
		}
		limits = append(limits, l)
	}
	return NewPlan(limits...), nil
}

// Only returns the plan of the limits that keep accepts.
func (p *Plan) Only(keep func(Limit) bool) *Plan {
	var limits []Limit
	for _, l := range p.Limits {
		if keep(l) {
			limits = append(limits, l)
		}
	}
	return NewPlan(limits...)
}

func (p *Plan) appendKeys(keys []string, prefix string, key Token) []string {
	for i, bucket := range p.buckets {
		if p.Limits[i].Algorithm == Circuit {
			keys = appendCircuitKeys(keys, prefix+bucket, key, p.Limits[i].Policy)
		}
		if p.Limits[i].Scope == PerKey {
			keys = append(keys, prefix+bucket+string(key))
		} else {
			keys = append(keys, prefix+bucket)
		}
	}
	return keys
}
