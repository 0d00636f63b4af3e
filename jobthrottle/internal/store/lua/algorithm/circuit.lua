-- Circuit: opens on the `count`-th failure within `window`, stays open for
-- `window`, then lets one probe through on a lease of `extra`.
--
-- Value: "changed_at open_until probe_until probe cause " and then the failures
-- as a sliding window. open_until is 0 while the circuit is closed. A result
-- counts only if its permit was taken after changed_at, or is the probe's.
local shared = require 'shared'
local keys = require 'keys'
local clock = require 'clock'
local step = require 'rate/sliding'
local failures = require 'algorithm/sliding' -- on b.value
local FOREVER, NONE = shared.FOREVER, shared.NONE
local now = clock.now
local format, match = string.format, string.match
local max = math.max

-- How long a circuit is remembered when nothing happens to it.
local function memory(b)
  return max(b.window, shared.CIRCUIT_MEMORY)
end

local function forgotten_at(b)
  return max(b.changed_at, b.open_until, b.probe_until) + memory(b)
end

local function clear(b)
  b.changed_at, b.open_until, b.probe_until, b.probe, b.cause = 0, 0, 0, NONE, NONE
end

-- Opens the circuit until a time, or closes it when the time is 0.
local function switch(b, key, open_until, cause)
  clear(b)
  b.value = false
  b.changed_at, b.open_until, b.cause, b.dirty = now, open_until, cause, true
  require('expiry').mark(keys.TRIPPED, key, open_until, memory(b))
end

local function load(b, value)
  clear(b)
  if not value then return end
  local changed_at, open_until, probe_until, probe, cause, recent = match(value, '^(%d+) (%d+) (%d+) (%S+) (%S+) (.*)')
  b.changed_at, b.open_until, b.probe_until = tonumber(changed_at), tonumber(open_until), tonumber(probe_until)
  b.probe, b.cause = probe, cause
  if b.open_until > 0 and forgotten_at(b) <= now then clear(b) end
  failures.load(b, recent ~= '' and recent)
end

-- Failures still allowed.
local function free(b)
  return b.open_until == 0 and failures.free(b) or 0
end

-- Those behind the probe wait for its lease, a few milliseconds apart.
local function wait(b, n)
  if b.open_until == 0 then return 0 end
  local span = max(b.open_until - now, b.probe_until - now, 0)
  return n > 1 and span + b.extra + n * 5000 or span
end

local function take(b, _, stamp)
  if b.open_until > 0 then
    b.probe, b.probe_until = stamp.lease, now + b.extra
  end
end

local function renew(b, op)
  if b.probe == op.lease then
    b.probe_until, b.dirty = now + b.extra, true
  end
  return b.probe == op.lease
end

-- op.span is how long ago a success happened: it clears no later failure.
local function settle(b, op)
  local probing = b.open_until > 0 and b.probe == op.lease
  if not probing and (b.open_until > 0 or op.at < b.changed_at) then return false end
  if op.outcome == 'failure' then
    failures.take(b, 1, { at = now, delay = 0, margin = 0 })
    b.cause, b.dirty = op.text, true
    if probing or failures.free(b) <= 0 then switch(b, op.key, now + b.window, op.text) end
  elseif op.outcome == 'success' and probing then
    switch(b, op.key, 0, NONE)
  elseif op.outcome == 'success' and b.value then
    b.value = select(4, step(b.value, now, b.count, op.span, 0, 0, now, 0))
    b.dirty = true
  elseif probing then
    b.probe, b.probe_until, b.dirty = NONE, 0, true
  end
  return probing
end

local function reset(b)
  return max(b.open_until - now, 0)
end

local function spare(b)
  return b.open_until == 0 and not b.value and FOREVER or 0
end

local function encode(b)
  local recent, span = failures.encode(b)
  span = max(span, forgotten_at(b) - now)
  if span > 0 then
    local head = format('%d %d %d %s %s ', b.changed_at, b.open_until, b.probe_until, b.probe, b.cause)
    return head .. (recent or ''), span
  end
end

return {
  leased = true,
  switch = switch, load = load, free = free, wait = wait, take = take, renew = renew,
  settle = settle, reset = reset, spare = spare, encode = encode,
}
