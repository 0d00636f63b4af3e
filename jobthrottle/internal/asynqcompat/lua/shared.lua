-- Shared by the scripts that move asynq's tasks.

-- Set on a task that was woken while a worker was still putting it back.
local WOKEN = 'jobthrottle_woken'

-- The ticket that ends a task's message, if it has a seat in some line.
local function seated_ticket(msg)
  return msg and string.match(string.sub(msg, -4096), '\njt1 ([^\n,]*,[^\n]*)$')
end

-- The ticket, and enough before it to hold the field that has its notes.
local function message_end(msg, ticket) return string.sub(msg, -#ticket - 128) end

-- A megabyte takes Lua about 2 ms to read, during which Redis serves nobody else.
local bytes_left = 256 * 1024

local function counted(msg)
  bytes_left = bytes_left - (msg and #msg or 0)
  return msg
end

local function has_read_enough() return bytes_left <= 0 end

local function make_pending(task_key, now_ns)
  redis.call('HSET', task_key, 'state', 'pending', 'pending_since', now_ns)
end

-- Puts tasks at the front of the pending list, which is its right end, but
-- behind those that were woken before them. `marker` remembers the latest.
local function push_front(pending, marker, ids)
  local latest = redis.call('GET', marker)
  local index = latest and redis.call('LPOS', pending, latest, 'RANK', -1, 'MAXLEN', 1024)
  local earlier = index and redis.call('RPOP', pending, redis.call('LLEN', pending) - index) or {}
  local pushed = {}
  for i = #ids, 1, -1 do pushed[#pushed + 1] = ids[i] end
  for i = #earlier, 1, -1 do pushed[#pushed + 1] = earlier[i] end
  redis.call('RPUSH', pending, unpack(pushed))
  redis.call('SET', marker, ids[#ids], 'EX', 60)
end
