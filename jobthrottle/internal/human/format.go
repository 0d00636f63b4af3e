package human

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// Duration writes d, cut to whole milliseconds, as in "1h30m" or "2d".
func Duration(d time.Duration) string {
	var b strings.Builder
	for _, u := range units[1:] {
		if d >= u.length {
			fmt.Fprintf(&b, "%d%s", d/u.length, u.names[0])
			d %= u.length
		}
	}
	return cmp.Or(b.String(), "0s")
}

var spaced = strings.NewReplacer("d", " d ", "h", " h ", "m", " min ", "s", " s ")

// Roughly is [Duration] for a page: the two largest units, as in "2 h 30 min".
func Roughly(d time.Duration) string {
	if d > 0 && d < time.Second {
		return "< 1 s"
	}
	switch d = d.Round(time.Second); {
	case d >= day:
		d = d.Truncate(time.Hour)
	case d >= time.Hour:
		d = d.Truncate(time.Minute)
	}
	return strings.TrimSpace(spaced.Replace(Duration(d)))
}
