-- ASLEEP holds the obstacles that lines are waiting for, scored by when to look
-- again. An obstacle is a bucket's name, a pause, a look or a rest.
local keys = require 'keys'
local clock = require 'clock'
local controls = require 'controls'
local board = require 'line/board'
local now, call = clock.now, redis.call
local min = math.min

local sleeping = {}

local function is_asleep(obstacle)
  if sleeping[obstacle] == nil then
    sleeping[obstacle] = call('ZSCORE', keys.ASLEEP, obstacle) ~= false
  end
  return sleeping[obstacle]
end

-- The span until an obstacle is looked at again, which is 0 or less once it is due.
local function asleep_for(obstacle)
  return tonumber(call('ZSCORE', keys.ASLEEP, obstacle) or 0) - now
end

local function sleep(obstacle, span)
  call('ZADD', keys.ASLEEP, clock.int(min(now + span, controls.next_change)), obstacle)
  sleeping[obstacle] = true
end

-- Takes an obstacle that is due out of ASLEEP.
local function clear(obstacle)
  call('ZREM', keys.ASLEEP, obstacle)
  sleeping[obstacle] = false
end

-- Says that an obstacle may have gone.
local function rouse(obstacle)
  if board.exists and is_asleep(obstacle) then
    call('ZADD', keys.ASLEEP, 0, obstacle)
    board.stirred = true
  end
end

-- Says that any obstacle may have gone.
local function rouse_all()
  if board.exists then board.relook, board.stirred = true, true end
end

return {
  is_asleep = is_asleep, asleep_for = asleep_for, sleep = sleep, clear = clear, rouse = rouse,
  rouse_all = rouse_all,
}
