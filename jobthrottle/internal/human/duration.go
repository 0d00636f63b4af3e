package human

import (
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"
)

const day = 24 * time.Hour

type unit struct {
	length time.Duration
	names  []string // the first is the one that is written
}

var units = []unit{
	{7 * day, []string{"w", "wk", "wks", "week", "weeks"}},
	{day, []string{"d", "day", "days"}},
	{time.Hour, []string{"h", "hr", "hrs", "hour", "hours"}},
	{time.Minute, []string{"m", "min", "mins", "minute", "minutes"}},
	{time.Second, []string{"s", "sec", "secs", "second", "seconds"}},
	{time.Millisecond, []string{"ms", "msec", "millisecond", "milliseconds"}},
}

// Unit returns the length of a unit that is named in lower case, such as "min".
func Unit(name string) (length time.Duration, ok bool) {
	for _, u := range units {
		if slices.Contains(u.names, name) {
			return u.length, true
		}
	}
	return 0, false
}

var durationPart = regexp.MustCompile(`^([\d.][\d.,_'’ ]*?) ?(\pL+) ?`)

// ParseDuration reads a duration of more than 0, such as 30s, 1h30m, 1.5 hours
// or 2 days, in any letter case. "m" is always a minute.
func ParseDuration(text string) (time.Duration, error) {
	if len(text) > maxBytes {
		return 0, fmt.Errorf("%.40q is too long; want a duration such as 30s", text)
	}
	text = tidy(text)
	total, allowed := new(big.Rat), units
	for rest := text; rest != "" && text != "0"; {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			if n, err := ParseCount(text); err == nil && n > 0 {
				return 0, fmt.Errorf("%q has no unit; write %[2]ds, %[2]dm or %[2]dh", text, n)
			}
			return 0, fmt.Errorf("cannot read %q; want a duration such as 30s, 5m, 1h30m or 2 days", text)
		}
		amount, err := parseAmount(part[1])
		if err != nil {
			return 0, err
		}
		i := slices.IndexFunc(allowed, func(u unit) bool { return slices.Contains(u.names, part[2]) })
		if i < 0 {
			return 0, badUnit(part[2])
		}
		total.Add(total, amount.Mul(amount, big.NewRat(int64(allowed[i].length), 1)))
		rest, allowed = rest[len(part[0]):], allowed[i+1:]
	}
	nanos := new(big.Int).Quo(total.Num(), total.Denom())
	if !nanos.IsInt64() || nanos.Int64() > int64(100*365*day) {
		return 0, fmt.Errorf("%q is too long; want 100 years at most", text)
	}
	if nanos.Sign() == 0 {
		return 0, fmt.Errorf("%q is no time; want more than 0", text)
	}
	return time.Duration(nanos.Int64()), nil
}

func parseAmount(text string) (*big.Rat, error) {
	if onePoint.MatchString(text) {
		return nil, fmt.Errorf("%q is ambiguous; write %s if the point groups thousands, or %s0 if not", text, strings.Replace(text, ".", "", 1), text)
	}
	if zeroFirst.MatchString(text) || fraction.MatchString(text) { // as in 1h05m and 1.5h
		before, after, _ := strings.Cut(text, ".")
		amount, _ := new(big.Rat).SetString("0" + before + "." + after + "0")
		return amount, nil
	}
	n, err := ParseCount(text)
	return big.NewRat(int64(n), 1), err
}

func badUnit(name string) error {
	var names []string
	for _, u := range units {
		names = append(names, u.names...)
	}
	switch likely := Closest(name, names); {
	case likely == name:
		return fmt.Errorf("the unit %q is out of order; write each unit once, the largest first", name)
	case slices.Contains([]string{"mo", "mon", "month", "months", "y", "yr", "year", "years"}, name):
		return fmt.Errorf("%q has no fixed length; write days, such as 30d or 365d", name)
	case likely != "" && len(name) > 2:
		return fmt.Errorf("the unit %q is unknown; did you mean %q?", name, likely)
	}
	return fmt.Errorf("the unit %q is unknown; want ms, s, min, h, day or week", name)
}
