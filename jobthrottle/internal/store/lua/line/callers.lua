-- The turn of direct callers (Allow, Acquire, Wait) at a bucket that jobs are
-- waiting for. Callers cannot be woken, so when their turn comes its permits
-- are kept for whichever of them asks next.
--
-- In HOLDS, "callers bucket" is "wanted cost kept kept_until passed wary_until":
-- permits asked for, the size of one turn, permits kept, and jobs served since the
-- last turn.
local shared = require 'shared'
local keys = require 'keys'
local clock = require 'clock'
local board = require 'line/board'
local grants = require 'line/grants'
local FOREVER, GRANT_LIFE = shared.FOREVER, shared.GRANT_LIFE
local now, call = clock.now, redis.call
local format, match = string.format, string.match
local floor, min, max = math.floor, math.min, math.max

-- In a small bucket, what is kept stops the jobs. So once nobody has come for
-- that, turns are kept only briefly for a while.
local WARY, BRIEF_TURN = 5 * GRANT_LIFE, 100000
local turns = {}

local function at(b)
  local turn = turns[b.name]
  if not turn then
    local record = call('HGET', keys.HOLDS, 'callers ' .. b.name) or '0 0 0 0 0 0'
    local wanted, cost, kept, kept_until, passed, wary_until = match(record, '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+)')
    turn = {
      wanted = tonumber(wanted), cost = tonumber(cost), kept = tonumber(kept),
      kept_until = tonumber(kept_until), passed = tonumber(passed), wary_until = tonumber(wary_until),
    }
    if turn.kept > 0 and turn.kept_until <= now then
      if 5 * turn.kept > b.capacity and turn.wary_until <= turn.kept_until then turn.wary_until = turn.kept_until + WARY end
      turn.kept, turn.changed = 0, true
    end
    turns[b.name] = turn
  end
  return turn
end

-- A job's wait for n permits. It must leave alone other jobs' grants and the callers' permits.
local function wait_behind_promises(b, n)
  return b.algo.wait(b, n > 0 and n + grants.held(b.name) + at(b).kept or 0)
end

-- How many jobs are served between two turns of the callers: one from each line.
local function rivals(b)
  return b.overall and max(call('HLEN', keys.LINES), 1) or 1
end

local function jobs_before(b)
  local turn = at(b)
  return turn.wanted > 0 and max(rivals(b) - turn.passed, 0) or 0
end

-- Notes a caller's interest. A caller that used a turn is likely to want another.
local function ask_for_turn(b, n, served)
  local turn = at(b)
  if served then
    turn.kept = max(turn.kept - n, 0)
  elseif turn.wanted == 0 and turn.kept == 0 then
    turn.passed = rivals(b)
  end
  turn.wanted = max(min(turn.wanted + n, floor(b.capacity / 2)), n)
  turn.cost, turn.changed = n, true
end

-- Gives the callers their turn at any of the buckets where it is due.
local function serve(list)
  for _, b in ipairs(list) do
    local turn = at(b)
    if turn.wanted > 0 and jobs_before(b) == 0 then
      local wait = b.algo.wait(b, grants.held(b.name) + turn.cost)
      -- Tokens that only a top-up can bring are not saved up for a caller.
      if wait < FOREVER then
        if turn.kept == 0 then turn.kept_until = now + wait + (turn.wary_until > now + wait and BRIEF_TURN or GRANT_LIFE) end
        turn.kept = turn.kept + turn.cost
      end
      turn.wanted, turn.passed, turn.changed = max(turn.wanted - turn.cost, 0), 0, true
      return true
    end
  end
  return false
end

local function pass(list)
  for _, b in ipairs(list) do
    local turn = at(b)
    if turn.wanted > 0 then turn.passed, turn.changed = turn.passed + 1, true end
  end
end

-- Once a key's line is empty, its callers need no turns.
local function dismiss(list)
  for _, b in ipairs(list) do
    local turn = at(b)
    if not b.overall and turn.wanted + turn.kept + turn.wary_until > 0 then
      turn.wanted, turn.kept, turn.wary_until, turn.changed = 0, 0, 0, true
    end
  end
end

local function save()
  for name, turn in pairs(turns) do
    if turn.changed and (turn.wanted + turn.kept > 0 or turn.wary_until > now) then
      call('HSET', keys.HOLDS, 'callers ' .. name,
        format('%d %d %d %d %d %d', turn.wanted, turn.cost, turn.kept, turn.kept_until, turn.passed, turn.wary_until))
    elseif turn.changed then
      call('HDEL', keys.HOLDS, 'callers ' .. name)
    end
  end
end
board.before_save(save)

return {
  at = at, wait_behind_promises = wait_behind_promises, rivals = rivals, jobs_before = jobs_before,
  ask_for_turn = ask_for_turn, serve = serve, pass = pass, dismiss = dismiss,
}
