-- Redis's clock in microseconds. The line is store.ClockLine, which tests replace.
local time, ttl_slack_ms = redis.call('TIME'), 100 -- luacheck: ignore ttl_slack_ms
return time[1] * 1e6 + time[2]
