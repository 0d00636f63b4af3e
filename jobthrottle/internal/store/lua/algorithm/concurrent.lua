-- Concurrency: at most `count` leases at once, each good for `window` unless
-- it is renewed.
--
-- Key: a sorted set of lease ids, scored by their ends.
local shared = require 'shared'
local clock = require 'clock'
local now, call = clock.now, redis.call
local format = string.format
local ceil = math.ceil

local live = format('(%d', now)

local function hold(b, lease)
  call('ZADD', b.redis_key, format('%d', now + b.window), lease)
  clock.outlast(b.redis_key, b.window)
end

local function load(b)
  b.used = call('ZCOUNT', b.redis_key, live, '+inf')
end

local function free(b)
  return b.count - b.used
end

-- Nobody knows when a holder will finish, so this is when leases would run
-- out. A freed slot rouses the line sooner.
local function wait(b, n)
  local over = b.used + n - b.count
  if over <= 0 then return 0 end
  local first = call('ZRANGEBYSCORE', b.redis_key, live, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
  return (first and tonumber(first) - now or b.window) + (ceil(over / b.count) - 1) * b.window
end

-- When a lease was last taken or renewed.
local function last_taken(b)
  return tonumber(call('ZRANGE', b.redis_key, -1, -1, 'WITHSCORES')[2] or 0) - b.window
end

local function take(b, _, stamp)
  call('ZREMRANGEBYSCORE', b.redis_key, '-inf', format('%d', now))
  hold(b, stamp.lease)
  b.used = b.used + 1
end

local function renew(b, op)
  local ends = call('ZSCORE', b.redis_key, op.lease)
  if not ends or tonumber(ends) <= now then return false end
  hold(b, op.lease)
  return true
end

local function settle(b, op)
  call('ZREM', b.redis_key, op.lease)
  load(b)
  return true
end

local function reset()
  return 0
end

return {
  own_key = true, leased = true, longest_hint = shared.SLOT_HINT,
  load = load, free = free, wait = wait, take = take, renew = renew, settle = settle,
  reset = reset, last_taken = last_taken,
}
