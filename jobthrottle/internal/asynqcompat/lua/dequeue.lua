-- Does what asynq's own dequeue does, and marks the task with the call's token,
-- so that a call whose reply may have been lost can find its task again.
--
-- KEYS[1] pending   KEYS[2] paused   KEYS[3] active   KEYS[4] lease
-- ARGV[1] lease_end_s   ARGV[2] the prefix of task keys   ARGV[3] token
-- ARGV[4] "", or the lease_end_s that the token was first sent with
-- Reply: the task's message, then 1 if an earlier delivery did not end by
--        parking, else 0; or nothing if there is no task.
local call, tasks = redis.call, ARGV[2]
if ARGV[4] ~= '' then
  for _, id in ipairs(call('ZRANGEBYSCORE', KEYS[4], ARGV[4], ARGV[1])) do
    local mark = call('HGET', tasks .. id, 'jobthrottle_taken')
    if mark == ARGV[3] or mark == ARGV[3] .. '+' then return { call('HGET', tasks .. id, 'msg'), #mark - #ARGV[3] } end
  end
end

local id = call('EXISTS', KEYS[2]) == 0 and call('RPOPLPUSH', KEYS[1], KEYS[3])
if not id then return nil end
local task = tasks .. id
call('ZADD', KEYS[4], ARGV[1], id)
local again = call('HGET', task, 'jobthrottle_taken')
call('HSET', task, 'state', 'active', 'jobthrottle_taken', again and ARGV[3] .. '+' or ARGV[3])
call('HDEL', task, 'pending_since')
return { call('HGET', task, 'msg') or '', again and 1 or 0 }
