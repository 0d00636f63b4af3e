-- The GCRA of rate/gcra.lua, with what refunds and the line need.
local shared = require 'shared'
local rate = require 'rate'
local step = require 'rate/gcra'
local format, match = string.format, string.match
local floor, min, max = math.floor, math.min, math.max

-- What drained between the permit's start and the latest one may have been
-- this permit, and was then handed out again: only the rest comes back.
local function refund(b, n, stamp)
  local used, part, at = match(b.value, '^(%d+) (%d+) (%d+)')
  local drained = stamp.at > 0 and max(at - stamp.at - stamp.delay, 0) * b.count or 0
  if drained >= n * b.window then return b.value end
  local lost = part - drained
  local whole = floor(lost / b.window)
  if whole >= used - n then return '0 0 ' .. at end
  return format('%d %d %s', used - n - whole, max(lost - whole * b.window, 0), at)
end

-- A block is stamped at its end, which holds back a block's length of permits.
local function spare(b, free)
  return min(free - b.extra / 2 - shared.BLOCK_SPAN * b.count / b.window, b.extra / 32)
end

-- A permit that is claimed later than the tolerance allows is lost.
local function lead(b)
  return 40000 - (b.extra - 1) * b.window / b.count
end

return rate(step, { refund = refund, spare = spare, lead = lead, bursts = true, drains = true, reserves = 100000 })
