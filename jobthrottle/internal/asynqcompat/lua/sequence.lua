-- Sequences: tasks that run one at a time. Only the first, the head, is in asynq's
-- hands. The others are held in the retry set.
--
-- Under the queue's prefix:
--   jobthrottle_sequence:<name>  its tasks' ids, scored in order
--   jobthrottle_sequences        every name, scored by when its head became that, in ms
--   jobthrottle_halted           the names whose archived head holds them up
-- A task's hash has SEQUENCE, the name; HALTS, if archiving it halts the sequence;
-- and HELD, until it has been let go.
--
-- `q` has the queue's prefix, tasks, pending, retry and now_ns.
local shared = ...
local call, sub = redis.call, string.sub

local SEQUENCE, HALTS, HELD = 'jobthrottle_sequence', 'jobthrottle_halts', 'jobthrottle_held'
local ALL, HALTED = 'jobthrottle_sequences', 'jobthrottle_halted'
-- A held task falls due after this long, so that it runs even if only plain workers
-- are left. Ours hold it again.
local HOLD_S = 24 * 3600
local MOST_DROPPED = 64 -- from one sequence in one call

local function key_of(q, name) return q.prefix .. SEQUENCE .. ':' .. name end

local function now_ms(q) return sub(q.now_ns, 1, -7) end

local function hold(q, id, span_s)
  call('HSET', q.tasks .. id, 'state', 'retry', HELD, 1)
  call('ZADD', q.retry, string.format('%d', tonumber(sub(q.now_ns, 1, -10)) + (span_s or HOLD_S)), id)
end

local function let_go(q, id)
  call('HDEL', q.tasks .. id, HELD)
  if call('ZREM', q.retry, id) == 1 then
    shared.make_pending(q.tasks .. id, q.now_ns)
    call('LPUSH', q.pending, id)
  end
end

-- Drops the heads that have ended, however they did, and lets the next task go.
-- Returns whether the sequence moved. Safe to call at any time.
local function advance(q, name, moved)
  local key = key_of(q, name)
  for _ = 1, MOST_DROPPED do
    local id = call('ZRANGE', key, 0, 0)[1]
    if not id then
      call('ZREM', q.prefix .. HALTED, name)
      return call('ZREM', q.prefix .. ALL, name) == 1
    end
    local task = call('HMGET', q.tasks .. id, 'state', SEQUENCE, HALTS, HELD)
    local state, member = task[1], task[2] == name -- another task may have been given its id
    if member and state ~= 'completed' and (state ~= 'archived' or task[3]) then
      if moved then call('ZADD', q.prefix .. ALL, now_ms(q), name) end
      if state == 'archived' then
        call('ZADD', q.prefix .. HALTED, 0, name)
      else
        call('ZREM', q.prefix .. HALTED, name)
        if task[4] then let_go(q, id) end
      end
      return moved
    end
    if member then call('HDEL', q.tasks .. id, SEQUENCE, HALTS, HELD) end
    call('ZREM', key, id)
    moved = true
  end
  return true
end

-- Takes a task out of its sequence.
local function remove(q, name, id)
  advance(q, name, call('ZREM', key_of(q, name), id) == 1)
end

-- Adds a task whose hash has SEQUENCE. Returns true if it is the head, which the
-- caller must then start. Any other is held.
local function append(q, name, id)
  local key = key_of(q, name)
  local last = call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]
  call('ZADD', key, string.format('%d', tonumber(last or 0) + 1), id)
  if not last then
    call('ZADD', q.prefix .. ALL, now_ms(q), name)
    return true
  end
  hold(q, id)
  advance(q, name)
  return false
end

local function is_empty(q, name) return call('EXISTS', key_of(q, name)) == 0 end

local function is_last(q, name, id) return call('ZRANGE', key_of(q, name), -1, -1)[1] == id end

-- Whether others stand before a task.
local function is_behind(q, name, id) return (call('ZRANK', key_of(q, name), id) or 0) > 0 end

return {
  SEQUENCE = SEQUENCE, HALTS = HALTS, HELD = HELD, ALL = ALL, HALTED = HALTED, key_of = key_of, hold = hold,
  let_go = let_go, advance = advance, remove = remove, append = append, is_empty = is_empty, is_last = is_last,
  is_behind = is_behind,
}
