-- A job's place in its line, from 1, when it can expect to start, and the index
-- of the rate limit that holds it longest, if any does.
local controls = require 'controls'
local bucket = require 'bucket'
local board = require 'line/board'
local lines = require 'line/lines'
local grants = require 'line/grants'
local callers = require 'line/callers'
local call = redis.call
local min, max = math.min, math.max

return function(list, op)
  local line = lines.find(op.queue, op.key, op.route)
  local rank = line and call('ZRANK', line.redis_key, lines.entry_of(op))
  if not rank then return 0, 0 end
  local is_next = rank == 0 and lines.is_next(line) or line.turn == 0
  local eta, binding, longest = 0, nil, 0
  for i, b in ipairs(list) do
    local rivals = callers.rivals(b)
    local ahead = min(board.waiting, rank * rivals + (is_next and 1 or rivals))
    local wait = b.algo.wait(b, ahead * bucket.units(b, op.cost) + grants.held(b.name))
    eta = max(eta, wait)
    if not b.algo.leased and wait > longest then binding, longest = i, wait end
  end
  return rank + 1, controls.pause_of(op.key) + eta, binding
end
