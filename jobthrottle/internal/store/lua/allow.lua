-- Decides a batch of plain calls on a gate that has no line and no controls.
-- A replay spends twice, which wastes permits but exceeds no limit.
--
-- batch.lua gives the same answers from the same rate steps, but costs Redis
-- several times as much (docs/performance.md), most of it in allocation.
--
-- A run is identical calls in a row, and a group is runs that differ only in their keys.
-- KEYS[1] controls   KEYS[2] board   KEYS[3..] the buckets of each run, in order
-- ARGV    for each group "cost calls runs", unless all three are 1, and then
--         " rate count window extra" for each limit
-- Reply: nothing if the gate needs batch.lua. Else now, and then for each run:
--          if calls were refused   minus their number, their wait, and a row
--          if calls were admitted  a row
--        A row is the deciding limit (from 1), its permits left, and its span until reset.
if redis.call('EXISTS', KEYS[1], KEYS[2]) > 0 then return {} end

local FOREVER = require('shared').FOREVER
local time, ttl_slack_ms = redis.call('TIME'), 100 -- as in clock.lua, which would cost a tenth more to build
local now = time[1] * 1e6 + time[2]

-- Puts n permits to a limit and to those that follow it, whose buckets start at
-- KEYS[k]. With a `start`, they are spent if all have room and so had those
-- before (`fits`). Returns the row and the wait of the limit that decides, and
-- the fewest permits that any would have left.
local function ask(limit, k, n, start, fits)
  local key = KEYS[k]
  local own_free, own_wait, own_reset, value, same_end =
    limit.step(redis.call('GET', key), now, limit.count, limit.window, limit.extra, n, start, 0)
  local index, free, reset, wait, least = limit.index, own_free, own_reset, own_wait, own_free
  if limit.next then
    local i, f, r, w, l = ask(limit.next, k + 1, n, start, fits and wait == 0)
    if w > wait or w == wait and f < free then index, free, reset, wait = i, f, r, w end
    if l < least then least = l end
  end

  if not start then
    -- A value that drains does so more slowly once its limit is lowered.
    if own_reset > 0 and not same_end then require('clock').outlast(key, own_reset) end
  elseif fits and wait == 0 then
    if same_end then
      redis.call('SET', key, value, 'KEEPTTL')
    elseif own_reset < FOREVER then
      local ttl = (own_reset - own_reset % 1000) / 1000 + ttl_slack_ms
      if ttl ~= limit.ttl then limit.ttl, limit.ttl_text = ttl, string.format('%d', ttl) end
      redis.call('SET', key, value, 'PX', limit.ttl_text)
    else
      redis.call('SET', key, value)
    end
  end
  return index, free, reset < FOREVER and reset or FOREVER, wait, least
end

local reply, size, k = { now, 0, 0, 0 }, 1, 3
for group = 1, #ARGV do
  local text = ARGV[group]
  local cost, calls, runs, from = 1.0, 1.0, 1, 1
  if string.byte(text) ~= 32 then
    cost, calls, runs, from = string.match(text, '^(%d+) (%d+) (%d+)()')
    cost, calls = cost + 0.0, calls + 0.0
  end
  local first, last
  while from <= #text do
    local rate, count, window, extra
    rate, count, window, extra, from = string.match(text, '^ (%a+) (%d+) (%d+) (%d+)()', from)
    local limit = {
      step = require('rate/' .. rate), count = count + 0.0, window = window + 0.0, extra = extra + 0.0,
      index = last and last.index + 1 or 1,
    }
    if last then last.next = limit else first = limit end
    last = limit
  end

  for _ = 1, runs + 0 do
    local admitted = calls
    local index, free, reset, wait, least = ask(first, k, calls * cost, now, true)
    if wait > 0 then
      admitted = math.max(calls + math.floor(least / cost), 0)
      if admitted > 0 then index, free, reset = ask(first, k, admitted * cost, now, true) end
      local i, f, r, w = ask(first, k, cost)
      reply[size + 1], reply[size + 2] = admitted - calls, math.min(w, FOREVER)
      reply[size + 3], reply[size + 4], reply[size + 5], size = i, f, r, size + 5
    end
    if admitted > 0 then
      reply[size + 1], reply[size + 2], reply[size + 3], size = index, free, reset, size + 3
    end
    k = k + last.index
  end
end
return reply
