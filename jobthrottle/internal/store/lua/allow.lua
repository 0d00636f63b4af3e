-- Decides a batch of plain calls on a gate that has no line and no controls.
-- A replay spends twice, which wastes permits but exceeds no limit.
--
-- KEYS[1] controls   KEYS[2] board   KEYS[3..] the buckets of each run, in order
-- ARGV    for each run of identical calls: plan (see bucket.lua), cost, number of calls
-- Reply: nothing if the gate needs the full script. Else now, and a row for each
--        run's admitted calls and one for its refused calls, if it has any: their
--        number, the deciding limit (from 1), its permits left after them, their
--        wait (0 if admitted), and the limit's span until reset.
local clock = require 'clock'
local now, FOREVER = clock.now, require('shared').FOREVER

if redis.call('EXISTS', KEYS[1], KEYS[2]) > 0 then return {} end

local reply, size, first_key = { now, 0, 0, 0, 0, 0 }, 1, 2
for i = 1, #ARGV, 3 do
  local plan, cost, calls = ARGV[i], ARGV[i + 1] + 0, ARGV[i + 2] + 0
  local limits
  -- Each pass puts n permits to every limit. A lone limit that has room for the
  -- whole run needs one pass. Any other run first looks how many calls fit, then
  -- spends for those, then looks how long the rest must wait.
  local admitted, n = calls, calls * cost
  local pass = string.find(plan, ';', 1, true) and 'count' or 'try'
  while pass do
    local from, least, index, free, wait, reset = 1, FOREVER
    limits = 0
    while from <= #plan do
      local kind, count, window, extra
      kind, count, window, extra, from = string.match(plan, '(%a)[^,]*,[^,]*,(%d+),(%d+),(%d+)()', from)
      limits = limits + 1
      local key, spending = KEYS[first_key + limits], pass == 'try' or pass == 'spend'
      local step = require(kind == 's' and 'rate/sliding' or kind == 'g' and 'rate/gcra' or kind == 't' and 'rate/token' or 'rate/fixed')
      local own_free, own_wait, own_reset, value =
        step(redis.call('GET', key), now, count + 0.0, window + 0.0, extra + 0.0, n, spending and now, 0)
      if spending and own_wait == 0 and own_reset < FOREVER then
        redis.call('SET', key, value, 'PX', clock.ttl_ms(own_reset))
      elseif spending and own_wait == 0 then
        redis.call('SET', key, value)
      elseif pass == 'wait' and (kind == 'g' or kind == 't') and own_reset > 0 then
        clock.outlast(key, own_reset) -- these drain more slowly once their limit is lowered
      end
      if not index or own_wait > wait or own_wait == wait and own_free < free then
        index, free, wait, reset = limits, own_free, own_wait, own_reset
      end
      if own_free < least then least = own_free end
    end

    if wait > 0 and (pass == 'try' or pass == 'count') then
      admitted = math.max(math.floor((pass == 'try' and least + n or least) / cost), 0)
    end
    local decided = pass == 'wait' and calls - admitted or (pass == 'spend' or pass == 'try' and wait == 0) and admitted
    if decided then
      reply[size + 1], reply[size + 2], reply[size + 3] = decided, index, free
      reply[size + 4], reply[size + 5] = wait < FOREVER and wait or FOREVER, reset < FOREVER and reset or FOREVER
      size = size + 5
    end
    if admitted > 0 and not decided then
      pass, n = 'spend', admitted * cost
    elseif admitted < calls and pass ~= 'wait' then
      pass, n = 'wait', cost
    else
      pass = nil
    end
  end
  first_key = first_key + limits
end
return reply
