-- Has the first job of an outdated line woken at the next visit, to bring its limits.
-- Reads key, queue and route.
local clock = require 'clock'
local board = require 'line/board'
local lines = require 'line/lines'
local grants = require 'line/grants'
local look = require 'line/look'

return function(op)
  local line = board.exists and lines.find(op.queue, op.key, op.route)
  local entry = line and line.epoch ~= board.epoch and lines.head_of(line)
  if entry then
    grants.put(look(line, entry, true), clock.now)
    board.stirred = true
  end
  return {}
end
