-- Leaves at most `cost` permits in the one bucket of a plan, because the upstream
-- has no more. Reads plan, key and cost. A span, which only a sliding window is
-- given, says how soon the permits that were taken away come back.
local bucket = require 'bucket'
local now = require('clock').now
local format = string.format

local SAME_RESET = 1000000 -- upstreams state a reset in whole seconds
local LONGEST_VALUE = 6000 -- as in rate/sliding.lua

-- Returns a sliding window's value with n more permits, taken at a time gone by.
-- It returns nothing if no entry is as late as that, so that they are the newest.
local function backdated(value, n, at)
  local used, newest, part, older = string.match(value or '0 0 0 ', '^(%d+) (%d+) (%d+) (.*)')
  if at >= newest - SAME_RESET then return nil end
  local from, to, entry = #older + 1, #older + 1, format('%d:%d ', at, n)
  for starts, taken_at, size, ends in string.gmatch(older, '()(%d+):(%d+) ()') do
    if taken_at - at > SAME_RESET then
      from, to = starts, starts
      break
    elseif taken_at - at >= 0 then
      from, to, entry = starts, ends, format('%s:%d ', taken_at, size + n)
      break
    end
  end
  if from == to and #older > 2 * LONGEST_VALUE then return value end
  return format('%d %s %s ', used + n, newest, part) .. string.sub(older, 1, from - 1) .. entry .. string.sub(older, to)
end

return function(op)
  local b = bucket.open_plan(op.plan, op.key)[1]
  local n = b.algo.free(b) - op.cost
  if n > 0 then
    local at = op.span > 0 and math.min(now + op.span - b.window, now) or now
    local value = at < now and backdated(b.value, n, at)
    if value then b.value = value else b.algo.take(b, n, { at = at, delay = 0, margin = 0 }) end
    b.dirty = true
  end
  return {}
end
