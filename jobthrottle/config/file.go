package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxNameBytes = 256

// file is a file's content, which the Throttler and the middleware will accept.
type file struct {
	limiters map[string]limiter
	circuits map[string]circuit
	bindings []binding
}

// parse reads a file. inCode reports whether a limiter is defined outside it.
func parse(name string, data []byte, inCode func(string) bool) (*file, error) {
	root, problem := document(data)
	if problem != nil {
		return nil, &Error{File: name, Problems: []Problem{*problem}}
	}
	r, f := &reader{}, &file{limiters: map[string]limiter{}, circuits: map[string]circuit{}}
	if root.Kind != yaml.MappingNode {
		r.wrongShape(root, "the file", "a mapping with limiters, circuits and tasks")
		return nil, r.err(name)
	}
	top := r.settings(root, "the file", "limiters", "circuits", "tasks")
	for _, e := range r.entries(top["limiters"], "limiters") {
		f.limiters[r.newName(e.key)] = r.limiter(e)
	}
	for _, e := range r.entries(top["circuits"], "circuits") {
		f.circuits[r.newName(e.key)] = r.circuit(e)
	}
	f.bindings = newBinder(r, f, inCode).bindAll(top["tasks"])
	return f, r.err(name)
}

func (r *reader) newName(n *yaml.Node) string {
	if len(n.Value) > maxNameBytes {
		r.fail(n, "the name %.40q has %d bytes; want %d at most", n.Value, len(n.Value), maxNameBytes)
	}
	return n.Value
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// describe gives the same text for the same meaning, however that was written.
func (f *file) describe() string {
	var b strings.Builder
	for _, name := range sortedKeys(f.limiters) {
		l := f.limiters[name]
		fmt.Fprintf(&b, "limiter %q: %v\n", name, l.limits)
		for _, key := range sortedKeys(l.keys) {
			fmt.Fprintf(&b, "  key %q: %v\n", key, l.keys[key])
		}
	}
	for _, name := range sortedKeys(f.circuits) {
		fmt.Fprintf(&b, "circuit %q: %v\n", name, f.circuits[name])
	}
	byPattern := func(x, y binding) int {
		return cmp.Or(cmp.Compare(x.text, y.text), cmp.Compare(x.String(), y.String()))
	}
	for _, bound := range slices.SortedFunc(slices.Values(f.bindings), byPattern) {
		fmt.Fprintf(&b, "%v:\n", bound.pattern)
		for _, name := range bound.circuits {
			fmt.Fprintf(&b, "  circuit %q\n", name)
		}
		for _, u := range bound.limiters {
			fmt.Fprintf(&b, "  %v\n", u)
		}
		if len(bound.circuits)+len(bound.limiters) == 0 {
			b.WriteString("  not throttled\n")
		}
	}
	return b.String()
}
