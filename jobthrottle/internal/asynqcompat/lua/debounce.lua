-- Debouncing: a key has one task, which each event replaces until it starts. The
-- task is held in the retry set until it is due, and only then joins its sequence.
--
-- Under the queue's prefix, by a name made of the key and the sequence:
--   jobthrottle_debounces  a hash of "first_event events id"
--   jobthrottle_due        the names whose task is held, scored by when it is due
--   jobthrottle_fired      the names whose task has been let go, and has not ended
-- The task's hash has DEBOUNCE, the name. Times are microseconds by Redis's clock.
local shared, sequence = ...
local call, format = redis.call, string.format

local DEBOUNCE = 'jobthrottle_debounce'
local RECORDS, DUE, FIRED = 'jobthrottle_debounces', 'jobthrottle_due', 'jobthrottle_fired'
-- asynq makes the task pending this long after it was due, if none of our workers has.
local SLACK_S = 60

local function record_of(q, name)
  local first, events, id = string.match(call('HGET', q.prefix .. RECORDS, name) or '', '^(%d+) (%d+) (.*)$')
  return id and { first = tonumber(first), events = tonumber(events), id = id }
end

local function save(q, name, record)
  call('HSET', q.prefix .. RECORDS, name, format('%d %d ', record.first, record.events) .. record.id)
end

local function forget(q, name)
  call('HDEL', q.prefix .. RECORDS, name)
  call('ZREM', q.prefix .. DUE, name)
  call('ZREM', q.prefix .. FIRED, name)
end

local function is_held(q, name) return call('ZSCORE', q.prefix .. DUE, name) ~= false end

-- The record of a name whose task has yet to start, with that task's state and sequence.
local function unstarted(q, name)
  local record = record_of(q, name)
  local task = record and call('HMGET', q.tasks .. record.id, 'state', DEBOUNCE, shared.TAKEN, sequence.SEQUENCE)
  if task and task[2] == name and not task[3] and (task[1] == 'retry' or task[1] == 'pending') then
    record.state, record.sequence = task[1], task[4]
    return record
  end
end

-- The record whose task an event may replace. One that has its place in a sequence
-- is replaced only if it is the last, so that the event passes nobody.
local function replaceable(q, name)
  local record = unstarted(q, name)
  if record and (not record.sequence or is_held(q, name) or sequence.is_last(q, record.sequence, record.id)) then
    return record
  end
end

-- Holds a record's task until `wait` after now, and `max_wait` after its first event at most.
local function postpone(q, name, record, now, wait, max_wait)
  local due = max_wait > 0 and math.min(now + wait, record.first + max_wait) or now + wait
  call('ZADD', q.prefix .. DUE, format('%d', due), name)
  if record.state ~= 'pending' then sequence.hold(q, record.id, math.ceil(math.max(due - now, 0) / 1e6) + SLACK_S) end
  return due
end

-- Ends the hold on a name's task. Returns whether the task may start, which the caller must then see to.
local function fire(q, name, id, sequence_name)
  call('ZREM', q.prefix .. DUE, name)
  call('ZADD', q.prefix .. FIRED, 0, name)
  return not sequence_name or sequence.append(q, sequence_name, id)
end

-- Forgets a name if this task, which has ended, is still its latest.
local function ended(q, name, id)
  local record = record_of(q, name)
  if record and record.id == id then forget(q, name) end
end

-- Forgets a name whose task has ended unseen. Returns whether it did.
local function mend(q, name)
  local record = record_of(q, name)
  local task = record and call('HMGET', q.tasks .. record.id, 'state', DEBOUNCE) or {}
  local over = task[2] ~= name or task[1] == 'completed' or task[1] == 'archived'
  if over then forget(q, name) end
  return over
end

return {
  DEBOUNCE = DEBOUNCE, DUE = DUE, FIRED = FIRED, record_of = record_of, save = save, forget = forget, is_held = is_held,
  unstarted = unstarted, replaceable = replaceable, postpone = postpone, fire = fire, ended = ended, mend = mend,
}
