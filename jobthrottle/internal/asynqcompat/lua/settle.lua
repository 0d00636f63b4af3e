-- Moves a task's sequence on, and forgets its debounce key, after one of asynq's own
-- scripts has ended the task. Safe to replay.
--
-- KEYS[1] pending   KEYS[2] retry
-- ARGV[1] the queue's prefix   ARGV[2] now_ns   ARGV[3] the sequence, or ""   ARGV[4] the debounce name, or ""
-- ARGV[5] "", or the id of an archived head that is to be skipped
-- Reply: 1.
local sequence, debounce = select(2, ...)
local call = redis.call

local q = { pending = KEYS[1], retry = KEYS[2], prefix = ARGV[1], tasks = ARGV[1] .. 't:', now_ns = ARGV[2] }
local name, skipped = ARGV[3], ARGV[5]
if skipped ~= '' and call('HGET', q.tasks .. skipped, 'state') == 'archived' then call('HDEL', q.tasks .. skipped, sequence.HALTS) end
if name ~= '' then sequence.advance(q, name) end
if ARGV[4] ~= '' then debounce.mend(q, ARGV[4]) end
return 1
