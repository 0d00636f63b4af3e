-- Reservations: places in a capped backlog, kept for jobs that producers are about
-- to store. "room" has all of a gate's and "room/<key>" one key's, each scored by
-- when it lapses. They are no part of the board.
local keys = require 'keys'
local clock = require 'clock'
local now, call = clock.now, redis.call

local LIFE = 15000000 -- longer than a producer takes to store a job

local function sets_of(op) return keys.PREFIX .. 'room', keys.PREFIX .. 'room/' .. op.key end

local function live(set)
  call('ZREMRANGEBYSCORE', set, '-inf', clock.int(now))
  return call('ZCARD', set)
end

-- How many places are reserved in all, and for the op's key.
local function count(op)
  local all, own = sets_of(op)
  return live(all), live(own)
end

local function reserve(op)
  for _, set in ipairs({ sets_of(op) }) do
    call('ZADD', set, clock.int(now + LIFE), op.lease)
    call('PEXPIRE', set, clock.ttl_ms(LIFE))
  end
end

local function release(op)
  for _, set in ipairs({ sets_of(op) }) do call('ZREM', set, op.lease) end
end

return { count = count, reserve = reserve, release = release }
