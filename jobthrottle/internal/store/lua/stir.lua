-- Tells every worker that jobs may now be able to go at some gates. Safe to replay.
--
-- KEYS[1] stirs: a sorted set of gates, each scored above all before it
-- ARGV    the gates
local clock = require 'clock'
local call = redis.call

local KEPT = 60000000 -- far longer than a worker goes without reading

local latest = tonumber(call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2] or 0)
local score = clock.int(math.max(latest + 1, clock.now))
call('ZREMRANGEBYSCORE', KEYS[1], '-inf', clock.int(clock.now - KEPT))
for _, gate in ipairs(ARGV) do call('ZADD', KEYS[1], score, gate) end
return call('PEXPIRE', KEYS[1], clock.ttl_ms(KEPT))
