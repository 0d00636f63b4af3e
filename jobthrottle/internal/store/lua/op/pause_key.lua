-- Does for one key what pause does for the gate.
local shared = require 'shared'
local keys = require 'keys'
local clock = require 'clock'
local expiry = require 'expiry'
local controls = require 'controls'
local obstacles = require 'line/obstacles'
local NONE = shared.NONE
local now, call = clock.now, redis.call
local unpack = table.unpack or unpack

return function(op)
  local ends = expiry.time_after(op.span)
  if ends > 0 and ends < controls.key_pause_end(op.key) then return {} end
  local ended = call('ZRANGEBYSCORE', keys.PAUSES, '-inf', clock.int(now), 'LIMIT', 0, 101)
  call('HDEL', keys.REASONS, op.key, unpack(ended))
  if op.text ~= NONE then call('HSET', keys.REASONS, op.key, op.text) end
  local latest = expiry.mark(keys.PAUSES, op.key, ends, 0)
  expiry.keep_until(keys.REASONS, latest)
  controls.set(shared.KEY_PAUSES, latest, 0, NONE)
  obstacles.rouse('pause:' .. op.key)
  return {}
end
