// Package human reads numbers, durations and names as people write them, for the
// config file and the command. What could mean two things is an error.
package human

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const maxBytes = 100

var (
	// Commas, spaces, underscores and apostrophes group thousands. Points do only
	// when there are two or more, since one may be a decimal point.
	whole     = regexp.MustCompile(`^(?:0|[1-9]\d*|[1-9]\d{0,2}(?:[, _'’]\d{3})+|[1-9]\d{0,2}(?:\.\d{3}){2,})$`)
	zeroCents = regexp.MustCompile(`^([^.]+)\.00?$`)
	onePoint  = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)
	fraction  = regexp.MustCompile(`^\d*\.\d+$`)
	zeroFirst = regexp.MustCompile(`^0\d+$`)
	nonDigits = regexp.MustCompile(`\D`)
)

func tidy(text string) string { return strings.Join(strings.Fields(strings.ToLower(text)), " ") }

// ParseCount reads a whole number of 0 or more, such as 1000, 1,000 or 1_000.
func ParseCount(text string) (int, error) {
	if len(text) > maxBytes {
		return 0, fmt.Errorf("%.40q is too long; want a whole number", text)
	}
	if n, err := strconv.Atoi(text); err == nil && text[0] > '0' { // neither a sign nor a zero comes first
		return n, nil
	}
	text = tidy(text)
	number := zeroCents.ReplaceAllString(strings.TrimPrefix(text, "+"), "$1")
	digits := nonDigits.ReplaceAllString(number, "")
	switch {
	case whole.MatchString(number):
		n, err := strconv.Atoi(digits)
		if err != nil {
			return 0, fmt.Errorf("%q is too large; want a smaller number", text)
		}
		return n, nil
	case strings.HasPrefix(number, "-"):
		return 0, fmt.Errorf("%q is negative; remove the sign", text)
	case onePoint.MatchString(number):
		return 0, fmt.Errorf("%q is ambiguous; write %s if the point groups thousands", text, digits)
	case zeroFirst.MatchString(number):
		return 0, fmt.Errorf("%q is ambiguous; remove the leading zero", text)
	case fraction.MatchString(number):
		return 0, fmt.Errorf("%q is not a whole number; for a rate, lengthen the period, as in 3/2s for 1.5/s", text)
	case strings.Contains(number, ","):
		return 0, fmt.Errorf("%q is ambiguous; want a whole number, with commas only between groups of three digits", text)
	}
	return 0, fmt.Errorf("cannot read %q; want a whole number in digits, such as 1000 or 1,000", text)
}
