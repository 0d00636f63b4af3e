package monitor

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jobthrottle/asynqthrottle/jobthrottle"
	"github.com/jobthrottle/asynqthrottle/jobthrottle/internal/human"
)

const maxFormBytes = 16 << 10

// form is what a control sends. The name, key and limit come in the query, where
// they keep every byte; a browser would change line breaks in a hidden field.
type form struct {
	name, key, limit, reason string
	queue, head              string
	count                    int
	span                     time.Duration
}

// action is one live change.
type action struct {
	page string // to go back to
	done string
	run  func(context.Context, *jobthrottle.Admin, form) error
}

var actions = map[string]action{
	"override": {"limiter", "The limit is overridden.", func(ctx context.Context, a *jobthrottle.Admin, f form) error {
		return a.Override(ctx, f.name, f.limit, f.count, f.span, f.reason)
	}},
	"clear-override": {"limiter", "The override has ended.", func(ctx context.Context, a *jobthrottle.Admin, f form) error {
		return a.ClearOverride(ctx, f.name, f.limit)
	}},
	"pause": {"limiter", "The limiter is paused.", func(ctx context.Context, a *jobthrottle.Admin, f form) error {
		return a.Pause(ctx, f.name, f.span, f.reason)
	}},
	"resume": {"limiter", "The limiter has resumed.", func(ctx context.Context, a *jobthrottle.Admin, f form) error {
		return a.Resume(ctx, f.name)
	}},
	"reset": {"limiter", "The shared limits are reset.", func(ctx context.Context, a *jobthrottle.Admin, f form) error {
		return a.ResetKey(ctx, f.name, "")
	}},
	"pause-key": {"key", "The key is paused.", func(ctx context.Context, a *jobthrottle.Admin, f form) error {
		return a.PauseKey(ctx, f.name, f.key, f.span, f.reason)
	}},
	"resume-key": {"key", "The key has resumed.", func(ctx context.Context, a *jobthrottle.Admin, f form) error {
		return a.ResumeKey(ctx, f.name, f.key)
	}},
	"reset-key": {"key", "The key is reset.", func(ctx context.Context, a *jobthrottle.Admin, f form) error {
		return a.ResetKey(ctx, f.name, f.key)
	}},
	"open": {"circuit", "The circuit was opened.", func(ctx context.Context, a *jobthrottle.Admin, f form) error {
		return a.OpenCircuit(ctx, f.name, f.key, f.span, f.reason)
	}},
	"close": {"circuit", "The circuit was closed.", func(ctx context.Context, a *jobthrottle.Admin, f form) error {
		return a.CloseCircuit(ctx, f.name, f.key)
	}},
	"resume-sequence": {"flows", "The sequence's head will run again.", func(ctx context.Context, a *jobthrottle.Admin, f form) error {
		return a.ResumeSequence(ctx, f.queue, f.name)
	}},
	"skip": {"flows", "The sequence goes on without its head.", func(ctx context.Context, a *jobthrottle.Admin, f form) error {
		return a.SkipSequence(ctx, f.queue, f.name, f.head)
	}},
}

// change makes a live change, and sends the browser back to the page it is shown on.
func (h *Handler) change(ctx context.Context, w http.ResponseWriter, r *http.Request) error {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	if err := r.ParseForm(); err != nil {
		return fmt.Errorf("%w: want a well-formed form of up to %d bytes: %w", jobthrottle.ErrInvalidArgument, maxFormBytes, err)
	}
	do := r.Form.Get("do")
	act, ok := actions[do]
	if !ok {
		return fmt.Errorf("%w: there is no change called %.40q", jobthrottle.ErrInvalidArgument, do)
	}
	f, err := parseForm(r.Form)
	if err != nil {
		return err
	}
	if err := act.run(ctx, h.admin, f); err != nil {
		return err
	}
	back := url.Values{"name": {f.name}, "done": {do}}
	switch act.page {
	case "key":
		back.Set("key", f.key)
	case "flows":
		back = url.Values{"queue": {f.queue}, "done": {do}}
	}
	redirect(w, act.page+"?"+back.Encode(), http.StatusSeeOther)
	return nil
}

// parseForm leaves a missing count or span at 0, for Admin to judge.
func parseForm(values url.Values) (f form, err error) {
	f = form{queue: values.Get("queue"), head: values.Get("head")}
	f.name, f.key, f.limit, f.reason = values.Get("name"), values.Get("key"), values.Get("limit"), strings.TrimSpace(values.Get("reason"))
	if count := strings.TrimSpace(values.Get("count")); count != "" {
		if f.count, err = strconv.Atoi(count); err != nil {
			return f, fmt.Errorf("%w: the count is %.40q, want a whole number", jobthrottle.ErrInvalidArgument, count)
		}
	}
	switch span := values.Get("span"); span {
	case "":
	case "forever":
		f.span = jobthrottle.Forever
	default:
		if f.span, err = human.ParseDuration(span); err != nil {
			return f, fmt.Errorf(`%w: the span is %.40q, want one such as "15m", or "forever"`, jobthrottle.ErrInvalidArgument, span)
		}
	}
	return f, nil
}
