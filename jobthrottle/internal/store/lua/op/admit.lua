-- Decides one delivery of a job: a permit, or a place in line.
-- Reads plan, key, cost, lease, margin, queue, task, route, since (its first
-- arrival, or 0), via (the route of the other gate that woke it), spare, and paid
-- (the part of its cost that it has taken here already).
-- Replies, when admitted, delay (how long to wait before starting) and spare
-- (extra permits taken for the next BLOCK_SPAN); when not, since, place and eta.
local shared = require 'shared'
local clock = require 'clock'
local controls = require 'controls'
local bucket = require 'bucket'
local replies = require 'replies'
local board = require 'line/board'
local obstacles = require 'line/obstacles'
local lines = require 'line/lines'
local grants = require 'line/grants'
local callers = require 'line/callers'
local outlook = require 'line/outlook'
local NONE, ADMITTED, EXHAUSTED, PAUSED = shared.NONE, shared.ADMITTED, shared.EXHAUSTED, shared.PAUSED
local BEHIND = shared.BEHIND
local now = clock.now
local floor, min = math.floor, math.min

-- A job with a grant needs only real capacity.
local function judge_granted(list, cost)
  local index, wait = bucket.slowest(list, cost)
  for _, b in ipairs(list) do
    if b.algo.wait(b, bucket.units(b, cost)) > (b.algo.reserves or 0) then
      return EXHAUSTED, index, wait
    end
  end
  return ADMITTED, 0, wait
end

-- So does one that another gate woke. Were it to defer to grants, two jobs could
-- each hold what the other needs. But it leaves what a larger cost is saving up.
local function judge_sent_over(list, cost)
  local verdict, index, wait = judge_granted(list, cost)
  if board.exists and verdict == ADMITTED and wait == 0 then
    for i, b in ipairs(list) do
      local saving = bucket.units(b, cost) > 0 and grants.held(b.name) == 0 and obstacles.asleep_for(b.name) or 0
      if saving > 0 then return BEHIND, i, saving end
    end
  end
  return verdict, index, wait
end

-- Any other job also leaves what is promised, and passes nobody who came first
-- for something that it needs.
local function judge_newcomer(list, cost, line, since)
  local index, wait = bucket.slowest(list, cost, board.exists and callers.wait_behind_promises)
  if index > 0 then return EXHAUSTED, index, wait end
  if not board.exists then return ADMITTED, 0, 0 end
  local needy = cost > 0
  for i, b in ipairs(list) do
    if bucket.units(b, cost) > 0 then
      if obstacles.is_asleep(b.name) then return BEHIND, i, 0 end
      needy = true
    end
  end
  if line and needy and (since == 0 or select(2, lines.head_of(line)) < since) then return BEHIND, 0, 0 end
  return ADMITTED, 0, 0
end

-- Permits are handed out ahead only by a gate that is far from exhausted, and
-- where no key is paused.
local function spare_permits(list, op)
  local spare = (board.exists or controls.in_force[shared.KEY_PAUSES]) and 0 or op.spare
  for _, b in ipairs(list) do
    spare = min(spare, b.algo.spare and floor(b.algo.spare(b)) - op.cost or 0)
  end
  return spare >= 4 * op.cost and spare or 0
end

return function(op)
  local list = bucket.open_plan(op.plan, op.key)
  local line = board.exists and lines.find(op.queue, op.key, op.route)
  local grant = op.since > 0 and grants.of(op)
  if line then lines.adopt_plan(line, op.plan) end
  if op.via ~= NONE then obstacles.rouse('rest:' .. op.via) end -- that gate has capacity again

  local reply = replies.paused(list, op)
  if not reply then
    local cost = op.cost - op.paid
    local judge = grant and judge_granted or op.via ~= NONE and judge_sent_over or judge_newcomer
    local verdict, index, wait = judge(list, cost, line, op.since)
    if verdict == ADMITTED then
      local spare = wait == 0 and op.spare > 0 and spare_permits(list, op) or 0
      local delay = spare > 0 and shared.BLOCK_SPAN or wait
      bucket.take_all(list, cost + spare, { at = now, delay = delay, margin = op.margin, lease = op.lease })
      reply = replies.of(ADMITTED, list, 0, 0)
      reply.spare, reply.delay = spare, delay
    else
      reply = replies.of(verdict, list, index, wait)
    end
  end

  local admitted = reply.verdict == ADMITTED
  if grant then
    grants.note_delay(grant)
    grants.finish(grant, admitted)
    obstacles.rouse('look:' .. op.queue .. op.key)
  end
  if admitted then
    if line and op.since > 0 then lines.remove_entry(line, lines.entry_of(op)) end
  else
    local since = lines.join(op)
    local place, eta, binding = outlook(list, op)
    if binding and reply.verdict ~= PAUSED and not list[reply.index].algo.leased then
      reply = replies.of(reply.verdict, list, binding, reply.wait)
    end
    reply.since, reply.place, reply.eta = since, place, eta
  end
  return reply
end
