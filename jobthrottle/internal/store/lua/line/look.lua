-- Grants the first job of a line nothing but a delivery, for when only the job
-- itself can tell what its limits are now. The line waits for the answer.
local shared = require 'shared'
local board = require 'line/board'
local lines = require 'line/lines'
local grants = require 'line/grants'
local GRANT_LIFE = shared.GRANT_LIFE

-- With `at_once`, the line moves on as soon as the job has come.
return function(line, entry, at_once)
  local task, cost = string.match(entry, '^(%S+) (%d+)')
  local look = (at_once and 'look:' or 'unknown:') .. line.queue .. line.key
  lines.block(line, look, GRANT_LIFE)
  local claim, holds = grants.claim_of(line.key, tonumber(cost)), at_once and ' 0 ' .. look or ''
  local grant = grants.new(board.queue_named(line.queue), task, claim, holds, GRANT_LIFE)
  lines.remove_entry(line, entry)
  return grant
end
