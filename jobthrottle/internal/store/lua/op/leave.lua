-- Takes a job out of a line and returns its grant. Safe to replay.
-- Reads key, cost, queue, task and route.
--
-- When another gate has refused the job, via is that gate's route and span how
-- long it is exhausted. The jobs that came from there would be refused too, so
-- their lines rest until then, or until that gate sends a job here again.
--
-- A hold above 0 keeps the job a grant for that long, so that one which needs
-- two busy gates can have both at once. Reads plan if the grant was claimed.
local shared = require 'shared'
local clock = require 'clock'
local bucket = require 'bucket'
local board = require 'line/board'
local obstacles = require 'line/obstacles'
local lines = require 'line/lines'
local grants = require 'line/grants'
local NONE, GRANT_LIFE = shared.NONE, shared.GRANT_LIFE
local now = clock.now

return function(op)
  local grant = grants.of(op)
  local line = board.exists and lines.find(op.queue, op.key, op.route)
  if line then
    if line.blocked then obstacles.rouse(line.obstacle) end -- the next job may cost less
    lines.remove_entry(line, lines.entry_of(op))
  end
  if board.exists and op.via ~= NONE then obstacles.sleep('rest:' .. op.via, op.span) end

  local holds = grant and grant.holds or grants.holds_for(bucket.open_plan(op.plan, op.key), op.cost)
  if op.hold > 0 and holds ~= '' then
    board.open()
    local claim = grants.claim_of(op.key, op.cost)
    grants.put(grants.new(board.queue_named(op.queue), op.task, claim, holds .. grants.ELSEWHERE, op.hold), now + GRANT_LIFE)
  elseif grant then
    grants.finish(grant)
  end
  return {}
end
