-- Puts a line under a worker's present limits. Reads plan, key, queue and route.
local board = require 'line/board'
local lines = require 'line/lines'

return function(op)
  local line = board.exists and lines.find(op.queue, op.key, op.route)
  if line then lines.adopt_plan(line, op.plan) end
  return {}
end
