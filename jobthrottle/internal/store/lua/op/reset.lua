-- Forgets all that was spent.
local adjust = require 'adjust'
local obstacles = require 'line/obstacles'

return function(op)
  return adjust(op, function(b)
    b.algo.load(b, false)
    b.dirty = true
    obstacles.rouse(b.name)
  end)
end
