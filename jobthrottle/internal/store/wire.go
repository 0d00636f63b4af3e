package store

import (
	"encoding/json"
	"iter"
	"strconv"
	"strings"
	"time"
)

// object is JSON being written. Its methods add a member to the object that is
// open, unless the value is zero. Reflection would cost more than the script.
type object []byte

func (o *object) name(name string) {
	if (*o)[len(*o)-1] != '{' {
		*o = append(*o, ',')
	}
	*o = append(append(append(*o, '"'), name...), '"', ':')
}

func (o *object) text(name, value string) {
	if value == "" {
		return
	}
	o.name(name)
	if strings.ContainsFunc(value, func(c rune) bool { return c < ' ' || c == '"' || c == '\\' }) {
		quoted, _ := json.Marshal(value) // only a damaged record gives such a token
		*o = append(*o, quoted...)
		return
	}
	*o = append(append(append(*o, '"'), value...), '"')
}

func (o *object) number(name string, value int64) {
	if value != 0 {
		o.name(name)
		*o = strconv.AppendInt(*o, value, 10)
	}
}

func (o *object) flag(name string, value bool) {
	if value {
		o.name(name)
		*o = append(*o, "true"...)
	}
}

func (o *object) span(name string, value time.Duration) { o.number(name, toMicros(value)) }

// toMicros rounds up, so that a short span is not taken for none.
func toMicros(d time.Duration) int64 {
	if d >= foreverMicros*time.Microsecond {
		return foreverMicros
	}
	return max(int64((d+time.Microsecond-1)/time.Microsecond), 0)
}

func micros(n int64) time.Duration {
	if n >= foreverMicros {
		return Forever
	}
	return time.Duration(n) * time.Microsecond
}

func orNone(t Token) Token {
	if t == "" {
		return None
	}
	return t
}

// named yields each " name=value" of a row.
func named(row string) iter.Seq2[string, *fields] {
	return func(yield func(string, *fields) bool) {
		var value fields
		for pair := range strings.FieldsSeq(row) {
			name, text, _ := strings.Cut(pair, "=")
			if value = words(text); !yield(name, &value) {
				return
			}
		}
	}
}

// fields reads a record from left to right, and remembers if any of it was bad.
type fields struct {
	rest, sep string
	bad       bool
}

func words(record string) fields { return fields{rest: record, sep: " "} }

func (f *fields) text() string {
	field, rest, _ := strings.Cut(f.rest, f.sep)
	f.rest = rest
	return field
}

func (f *fields) token() Token { return Token(f.text()) }

func (f *fields) int() int64 {
	n, err := strconv.ParseInt(f.text(), 10, 64)
	f.bad = f.bad || err != nil
	return n
}

func (f *fields) flag() bool { return f.int() != 0 }
