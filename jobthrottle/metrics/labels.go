package metrics

import (
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

// A circuit may be named after a task type, which a producer can make up, so only
// the first maxNames of each kind get a label of their own.
const (
	maxNames  = 200
	otherName = "(other)"
)

// The values of the label "kind".
const (
	limiterKind = "limiter"
	circuitKind = "circuit"
)

// queueKind bounds the label "queue" in the same way.
const queueKind = "queue"

// subject is the labels of a limiter or a circuit.
type subject struct{ kind, name string }

// labels hands out the subjects, which last as long as the Collector.
type labels struct {
	mu    sync.RWMutex
	names map[string]map[string]string // by kind, then by the user's name
}

func newLabels() *labels {
	return &labels{names: map[string]map[string]string{limiterKind: {}, circuitKind: {}, queueKind: {}}}
}

func (l *labels) of(kind, name string) subject {
	names := l.names[kind]
	l.mu.RLock()
	label, ok := names[name]
	l.mu.RUnlock()
	if ok {
		return subject{kind, label}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, ok := names[name]; !ok && len(names) >= maxNames {
		return subject{kind, otherName}
	}
	names[name] = labelValue(name)
	return subject{kind, names[name]}
}

// labelValue returns valid UTF-8, and never the same for two names: either would
// fail the whole scrape.
func labelValue(name string) string {
	if !utf8.ValidString(name) || strings.HasPrefix(name, `"`) || name == otherName {
		return strconv.Quote(name)
	}
	return name
}
