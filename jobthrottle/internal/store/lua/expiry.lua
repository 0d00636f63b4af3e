-- The ends of pauses, overrides and open circuits, and of the keys that hold them.
local shared = require 'shared'
local clock = require 'clock'
local FOREVER = shared.FOREVER
local now, call = clock.now, redis.call
local min, max = math.min, math.max

-- When something ends that lasts for a span. No span gives 0, which stands for "undone".
local function time_after(span)
  if span <= 0 then return 0 end
  return span >= FOREVER and shared.NEVER or now + span
end

local function keep_until(key, at)
  if at >= shared.NEVER then
    call('PERSIST', key)
  else
    call('PEXPIRE', key, clock.ttl_ms(max(at - now, 0)))
  end
end

-- Sets a member's end in a sorted set, or removes it when the end is 0. Members
-- are kept for `linger` past their ends. Returns the latest end in the set.
local function mark(key, member, ends, linger)
  if ends > 0 then call('ZADD', key, clock.int(ends), member) else call('ZREM', key, member) end
  local stale = call('ZCOUNT', key, '-inf', clock.int(now - linger))
  if stale > 0 then call('ZREMRANGEBYRANK', key, 0, min(stale, 100) - 1) end
  local latest = tonumber(call('ZRANGE', key, -1, -1, 'WITHSCORES')[2] or 0)
  keep_until(key, latest + linger)
  return latest
end

return { time_after = time_after, keep_until = keep_until, mark = mark }
