-- Spends whether or not there is enough.
local clock = require 'clock'
local bucket = require 'bucket'
local adjust = require 'adjust'
local now = clock.now

return function(op)
  return adjust(op, function(b) bucket.take_all({ b }, op.cost, { at = now, delay = 0, margin = 0 }) end)
end
