-- Refunds op.cost permits to a bucket under the op's stamp, and tells the line.
local obstacles = require 'line/obstacles'

return function(b, op)
  b.algo.refund(b, op.cost, op)
  b.dirty = true
  obstacles.rouse(b.name)
end
