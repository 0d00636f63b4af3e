package store

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Gate is one limiter or circuit. Its operations run in the order of their calls.
type Gate struct {
	store  *Store
	id     GateID
	prefix string
	keys   []string
	lane   lane

	// Only the goroutine that has the lane uses these.
	batches int64
	crowded bool // it had a line or controls, which allow.lua would only turn back from
}

// Gate returns a new handle on a gate. Calls share round trips only through one handle.
func (s *Store) Gate(id GateID) *Gate {
	prefix := s.gatePrefix(id)
	keys := fixedKeyNames()
	for i, name := range keys {
		keys[i] = prefix + name
	}
	keys[keyReplay] += "/" + string(s.Nonce())
	return &Gate{store: s, id: id, prefix: prefix, keys: keys}
}

func (s *Store) gatePrefix(id GateID) string { return s.prefix + "{" + string(id) + "}:" }

// ID returns the gate's name.
func (g *Gate) ID() GateID { return g.id }

func (g *Gate) lineKey(queue Queue, key, route Token) string {
	return g.prefix + "line/" + string(queue) + "/" + string(orNone(route)) + "/" + string(orNone(key))
}

// exec runs ops in one script call, or two if a line has formed since the last.
func (g *Gate) exec(ctx context.Context, ops []Op, replies []Reply) error {
	plain := !g.crowded
	for i := 0; plain && i < len(ops); i++ {
		plain = ops[i].plain()
	}
	if plain {
		if done, err := g.allow(ctx, ops, replies); done || err != nil {
			return err
		}
	}
	return g.batch(ctx, ops, replies)
}

// runEnd returns the end of the run of identical calls that starts at ops[i].
func runEnd(ops []Op, i int) int {
	first, end := &ops[i], i+1
	for end < len(ops) && ops[end].Cost == first.Cost && ops[end].Plan.Text == first.Plan.Text &&
		(!first.Plan.Keyed || ops[end].Key == first.Key) {
		end++
	}
	return end
}

func (g *Gate) allow(ctx context.Context, ops []Op, replies []Reply) (done bool, err error) {
	keys := append(make([]string, 0, 2+len(ops)), g.keys[keyControls], g.keys[keyBoard])
	args := make([]any, 0, 3*len(ops))
	for i := 0; i < len(ops); {
		op, end := &ops[i], runEnd(ops, i)
		keys = op.Plan.appendKeys(keys, g.prefix, orNone(op.Key))
		args = append(args, op.Plan.Text, op.Cost, end-i)
		i = end
	}
	values, err := g.store.run(ctx, g.store.scripts.allow, keys, args).Int64Slice()
	if err != nil || len(values) == 0 {
		return false, err
	}
	g.store.heardTime(values[0])
	return true, decodeRuns(ops, replies, values[0], values[1:])
}

// decodeRuns reads the rows of allow.lua.
func decodeRuns(ops []Op, replies []Reply, now int64, rows []int64) error {
	i := 0
	for ; len(rows) >= 5 && i < len(ops) && rows[0] <= int64(len(ops)-i); rows = rows[5:] {
		op, index := &ops[i], int(rows[1])-1
		limit := op.Plan.Limits[index]
		r := Reply{Index: index, Count: limit.Count, Capacity: limit.Capacity(), Free: rows[2], Wait: micros(rows[3]), Reset: micros(rows[4]), Now: now}
		for later := rows[0] - 1; later >= 0; later-- {
			if replies[i] = r; r.Wait > 0 {
				replies[i].Verdict = Exhausted
			} else {
				replies[i].Free += later * op.Cost // what was left before the later calls of the run
			}
			i++
		}
	}
	if i < len(ops) || len(rows) > 0 {
		return fmt.Errorf("%w: %d of %d calls were decided, and %d values left", ErrReply, i, len(ops), len(rows))
	}
	return nil
}

func (g *Gate) batch(ctx context.Context, ops []Op, replies []Reply) error {
	var touched []string
	list := make(object, 0, 192*len(ops))
	number := int64(0)
	for i := range ops {
		op := &ops[i]
		list = op.appendTo(append(list, ','))
		if op.Plan != nil {
			touched = op.Plan.appendKeys(touched, g.prefix, orNone(op.Key))
		}
		if op.Queue != "" {
			touched = append(touched, g.lineKey(op.Queue, op.Key, op.Route))
		}
		if !op.Kind.replayable() && !op.plain() {
			number = g.batches + 1
		}
	}
	g.batches = max(g.batches, number)
	list[0] = '['
	args := []any{number, string(append(list, ']'))}
	slices.Sort(touched)
	keys := slices.Concat(g.keys, slices.Compact(touched))

	text, err := g.store.run(ctx, g.store.scripts.batch, keys, args).Text()
	if err != nil {
		return err
	}
	rows := fields{rest: text, sep: "\n"}
	var now int64
	var hasLine, hasControls, stirred bool
	for name, value := range named(rows.text()) {
		switch name {
		case "now":
			now = value.int()
		case "line":
			hasLine = true
		case "controls":
			hasControls = true
		case "stirred":
			stirred = true
		}
	}
	ok := now > 0 && strings.Count(text, "\n") == len(ops)
	for i := 0; ok && i < len(ops); i++ {
		replies[i], ok = decodeReply(rows.text(), now)
	}
	if !ok {
		return fmt.Errorf("%w: %q", ErrReply, strings.ToValidUTF8(text, "?"))
	}
	g.store.heardTime(now)
	g.crowded = hasLine || hasControls
	if hasLine && stirred {
		g.store.hooks.Stirred(g.id)
	}
	return nil
}
