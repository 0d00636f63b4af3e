-- Has lines check their limits again after a definition was given. Reads plan,
-- which is NONE when the limits depend on the key.
local shared = require 'shared'
local board = require 'line/board'
local obstacles = require 'line/obstacles'
local NONE = shared.NONE

return function(op)
  if board.exists then
    board.epoch, board.plan = board.epoch + 1, op.plan == NONE and '?' or op.plan
    obstacles.rouse_all()
  end
  return {}
end
