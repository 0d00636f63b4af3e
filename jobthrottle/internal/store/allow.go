package store

import (
	"context"
	"fmt"
	"strconv"
)

// runEnd returns the end of the run of identical calls that starts at ops[i].
func runEnd(ops []Op, i int) int {
	first, end := &ops[i], i+1
	for end < len(ops) && ops[end].Cost == first.Cost && ops[end].Plan.Text == first.Plan.Text &&
		(!first.Plan.Keyed || ops[end].Key == first.Key) {
		end++
	}
	return end
}

// group is runs of calls that differ only in their keys.
type group struct {
	rates             string
	cost, calls, runs int64
}

func (g group) String() string {
	if g.cost == 1 && g.calls == 1 && g.runs == 1 {
		return g.rates
	}
	b := make([]byte, 0, 128)
	b = append(strconv.AppendInt(b, g.cost, 10), ' ')
	b = append(strconv.AppendInt(b, g.calls, 10), ' ')
	return string(append(strconv.AppendInt(b, g.runs, 10), g.rates...))
}

// allow has allow.lua decide plain calls. It reports false if the gate needs batch.lua.
func (g *Gate) allow(ctx context.Context, ops []Op, replies []Reply) (done bool, err error) {
	keys := append(make([]string, 0, 2+len(ops)), g.keys[keyControls], g.keys[keyBoard])
	var args []any
	var open group
	for i, end := 0, 0; i < len(ops); i = end {
		op := &ops[i]
		end = runEnd(ops, i)
		keys = op.Plan.appendKeys(keys, g.prefix, orNone(op.Key))
		if next := (group{op.Plan.rates, op.Cost, int64(end - i), open.runs}); next != open {
			if i > 0 {
				args = append(args, open.String())
			}
			open = next
			open.runs = 0
		}
		open.runs++
	}
	values, err := g.store.runInLane(ctx, g.store.scripts.allow, keys, append(args, open.String())).Int64Slice()
	if err != nil || len(values) == 0 {
		return false, err
	}
	g.store.heardTime(values[0])
	if !decodeRuns(ops, replies, values[0], values[1:]) {
		return true, fmt.Errorf("%w: %v for %d calls", ErrReply, values, len(ops))
	}
	return true, nil
}

// decodeRuns reads the reply of allow.lua, and reports whether it made sense.
func decodeRuns(ops []Op, replies []Reply, now int64, values []int64) bool {
	// row fills in the replies of ops[from:to] from the next row.
	row := func(from, to int, wait int64) bool {
		op := &ops[from]
		if len(values) < 3 || values[0] < 1 || values[0] > int64(len(op.Plan.Limits)) {
			return false
		}
		index := int(values[0]) - 1
		limit := &op.Plan.Limits[index]
		for i := from; i < to; i++ {
			r := &replies[i]
			*r = Reply{Index: index, Count: limit.Count, Capacity: limit.Capacity(), Free: values[1], Reset: micros(values[2]), Now: now}
			if wait > 0 {
				r.Verdict, r.Wait = Exhausted, micros(wait)
			} else {
				r.Free += int64(to-1-i) * op.Cost // what was left before the later calls of the run
			}
		}
		values = values[3:]
		return true
	}
	for i, end := 0, 0; i < len(ops); i = end {
		end = runEnd(ops, i)
		admitted := end
		if len(values) >= 2 && values[0] < 0 {
			wait := max(values[1], 1)
			admitted, values = end+int(values[0]), values[2:]
			if admitted < i || !row(admitted, end, wait) {
				return false
			}
		}
		if admitted > i && !row(i, admitted, 0) {
			return false
		}
	}
	return len(values) == 0
}
