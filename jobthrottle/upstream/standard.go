package upstream

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// standardRule judges a response that no rule of a dialect has matched.
func (v *values) standardRule(balances []Balance) Rule {
	empty := slices.IndexFunc(balances, func(b Balance) bool { return b.Left == 0 })
	switch status := v.resp.StatusCode; {
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable && v.first("Retry-After") != "":
		return Rule{Verdict: Pause}
	case empty >= 0 && (status == http.StatusForbidden || status == http.StatusServiceUnavailable):
		return Rule{Verdict: Pause, Reason: "no " + balances[empty].Unit + " are left"}
	}
	return Rule{}
}

// balances reads the IETF's headers and the meters or, with none, the customary headers.
func (v *values) balances(meters []Meter) []Balance {
	if len(meters) == 0 {
		for _, prefix := range []string{"RateLimit-", "X-RateLimit-", "X-Rate-Limit-"} {
			meters = append(meters, Meter{Left: prefix + "Remaining", Size: prefix + "Limit", Reset: Time{prefix + "Reset", secondsOrEpoch}})
		}
	}
	balances := v.ietf()
	for _, m := range meters {
		if b, ok := v.meter(m); ok {
			balances = append(balances, b)
		}
	}
	return balances
}

// ietf reads RateLimit, which is a list such as `"burst";r=0;t=30, "day";r=900`,
// with RateLimit-Policy, which gives the same names a size, a window and a unit.
func (v *values) ietf() (balances []Balance) {
	policies := map[string]map[string]string{}
	for _, policy := range v.list("RateLimit-Policy") {
		policies[policy.name] = policy.params
	}
	for _, item := range v.list("RateLimit") {
		policy := policies[item.name]
		left, ok := count(item.params["r"])
		reset, timed := number(cmp.Or(item.params["t"], "0"))
		if !ok || !timed {
			v.noteGarbled("RateLimit")
			continue
		}
		b := Balance{Unit: cmp.Or(policy["qu"], Requests), Left: left, Reset: seconds(reset)}
		if item.params["t"] != "" {
			b.Reset = max(b.Reset, passed)
		}
		if size, ok := count(policy["q"]); ok {
			b.Size = size
		}
		if window, ok := number(policy["w"]); ok {
			b.Window = seconds(window)
		}
		balances = append(balances, b)
	}
	return balances
}

// item is a member of a list in the syntax of RFC 9651.
type item struct {
	name   string
	params map[string]string
}

const (
	bareItem  = `"(?:[^"\\]|\\.)*"|[^\s",;]+`
	parameter = `;\s*([a-z*][a-z0-9_.*-]*)(?:=(` + bareItem + `))?`

	// longestList bounds the calls to Redis that one response can cause.
	longestList = 8
)

var (
	nextItem   = regexp.MustCompile(`^\s*(` + bareItem + `)((?:` + parameter + `)*)\s*(?:,|$)`)
	parameters = regexp.MustCompile(parameter)
)

// list reads a header. One that is malformed anywhere is ignored as a whole.
func (v *values) list(name string) (items []item) {
	for text := strings.Join(v.all(name), ","); text != "" && len(items) < longestList; {
		parts := nextItem.FindStringSubmatch(text)
		if parts == nil {
			v.noteGarbled(name)
			return nil
		}
		next := item{strings.Trim(parts[1], `"`), map[string]string{}}
		for _, p := range parameters.FindAllStringSubmatch(parts[2], -1) {
			next.params[p[1]] = strings.Trim(p[2], `"`)
		}
		items, text = append(items, next), text[len(parts[0]):]
	}
	return items
}
