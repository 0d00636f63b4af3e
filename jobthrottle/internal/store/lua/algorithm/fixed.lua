-- The fixed window of rate/fixed.lua, with its refund.
local rate = require 'rate'
local step = require 'rate/fixed'
local format, match = string.format, string.match

local function refund(b, n, stamp)
  local used, ends_at = match(b.value, '^(%d+) (%d+)')
  if stamp.at > 0 and stamp.at < ends_at - b.window then return b.value end
  return used - n > 0 and format('%d %s', used - n, ends_at)
end

return rate(step, { refund = refund })
