-- Whether a job may have its permit now. Each judge returns a verdict, the index
-- of the deciding limit, and a wait.
local shared = require 'shared'
local bucket = require 'bucket'
local board = require 'line/board'
local obstacles = require 'line/obstacles'
local lines = require 'line/lines'
local callers = require 'line/callers'
local ADMITTED, EXHAUSTED, BEHIND = shared.ADMITTED, shared.EXHAUSTED, shared.BEHIND

-- A job with a grant needs only real capacity.
local function granted(list, cost)
  local index, wait = bucket.slowest(list, cost)
  for _, b in ipairs(list) do
    if b.algo.wait(b, bucket.units(b, cost)) > (b.algo.reserves or 0) then
      return EXHAUSTED, index, wait
    end
  end
  return ADMITTED, 0, wait
end

-- Whether a bucket's next permit is a line's, though no worker has granted it yet.
local function stands_first(line, b)
  return line.turn == 0 or line.blocked and line.obstacle == b.name and lines.is_next(line)
end

-- Any other job also leaves what is promised, and passes nobody who came first
-- for something that it needs.
local function newcomer(list, cost, line, since)
  local index, wait = bucket.slowest(list, cost, board.exists and callers.wait_behind_promises)
  if index > 0 then return EXHAUSTED, index, wait end
  if not board.exists then return ADMITTED, 0, 0 end
  local needy = cost > 0
  for i, b in ipairs(list) do
    if bucket.units(b, cost) > 0 then
      if obstacles.is_asleep(b.name) and not (line and since > 0 and stands_first(line, b)) then return BEHIND, i, 0 end
      needy = true
    end
  end
  if line and needy and (since == 0 or select(2, lines.head_of(line)) < since) then return BEHIND, 0, 0 end
  return ADMITTED, 0, 0
end

return { granted = granted, newcomer = newcomer }
