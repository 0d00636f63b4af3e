package upstream

import (
	"net/http"
	"time"
)

// Time names a value that says how long to wait, and how it is written.
type Time struct {
	Name   string
	Format Format
}

// Format is a way to write a wait.
type Format int

// The formats. Numbers may have a fraction. A moment is compared with the
// response's Date, so the two clocks need not agree.
const (
	Seconds      Format = iota // from now
	Milliseconds               // from now
	Duration                   // from now, such as "6m0s"
	Epoch                      // a moment, in Unix seconds
	Timestamp                  // a moment, by RFC 3339 or as an HTTP date

	secondsOrDate  // Retry-After
	secondsOrEpoch // a header to which vendors give either meaning
)

const (
	// No wait is 31 years long, and no reset came before 2001, so the size of a
	// number tells a delay from Unix seconds, and those from Unix milliseconds.
	leastEpoch       = 1e9
	leastEpochMillis = 1e12

	// passed is the Reset of a balance whose reset has come, since 0 means unknown.
	passed = time.Nanosecond

	// longestSeconds keeps a wait within a time.Duration.
	longestSeconds = 1e9
)

func (v *values) time(t Time) (time.Duration, bool) {
	text := v.first(t.Name)
	if text == "" {
		return 0, false
	}
	wait, ok := t.Format.parse(text, v.now())
	if !ok {
		v.noteGarbled(t.Name)
	}
	return max(wait, 0), ok
}

func (v *values) now() time.Time {
	if date, err := http.ParseTime(v.resp.Header.Get("Date")); err == nil {
		return date
	}
	return time.Now()
}

func (f Format) parse(text string, now time.Time) (time.Duration, bool) {
	n, isNumber := number(text)
	switch {
	case f == Duration:
		d, err := time.ParseDuration(text)
		return d, err == nil && d >= 0
	case f == Timestamp, f == secondsOrDate && !isNumber:
		at, err := time.Parse(time.RFC3339, text)
		if err != nil {
			at, err = http.ParseTime(text)
		}
		return at.Sub(now), err == nil
	case !isNumber:
		return 0, false
	}
	if f == Milliseconds || f == secondsOrEpoch && n >= leastEpochMillis {
		n /= 1000
	}
	if f == Epoch || f == secondsOrEpoch && n >= leastEpoch {
		n -= float64(now.UnixMilli()) / 1000
	}
	return seconds(n), true
}

func seconds(n float64) time.Duration {
	return time.Duration(min(n, longestSeconds) * float64(time.Second)).Round(time.Microsecond)
}
