-- The replies that several operations give. Reply in op.go describes the fields.
local shared = require 'shared'
local controls = require 'controls'
local bucket = require 'bucket'
local PAUSED = shared.PAUSED
local max = math.max

local function of(verdict, list, index, wait)
  local reply = { verdict = verdict, index = index > 0 and index or bucket.tightest(list), wait = wait }
  local b = list[reply.index]
  if b then
    reply.count, reply.capacity, reply.free, reply.reset = b.count, b.capacity, b.algo.free(b), b.algo.reset(b)
    if b.algo.describe then b.algo.describe(b, reply) end
  end
  return reply
end

-- The refusal of a call whose key is paused, if it is.
local function paused(list, op)
  local span, _, reason = controls.pause_of(op.key)
  if span > 0 then
    local _, wait = bucket.slowest(list, op.cost, bucket.hinted_wait)
    local reply = of(PAUSED, list, 0, max(span, wait))
    reply.text = reason
    return reply
  end
end

return { of = of, paused = paused }
