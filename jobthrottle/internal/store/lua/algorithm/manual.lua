-- Manual bucket: starts with `extra` tokens, holds `count` at most, and gains
-- them only by hand.
--
-- Value: the balance. It never expires, since someone may have paid for it.
local shared = require 'shared'
local FOREVER = shared.FOREVER
local format = string.format
local min, max = math.min, math.max

local function load(b, value)
  b.balance = value and tonumber(value) or b.extra
end

local function free(b)
  return min(b.balance, b.count)
end

local function wait(b, n)
  return n > free(b) and FOREVER or 0
end

local function take(b, n)
  b.balance = b.balance - n
end

-- A balance above a lowered capacity is kept.
local function refund(b, n)
  b.balance = max(min(b.balance + n, b.count), b.balance)
end

local function reset(b)
  return wait(b, b.count)
end

local function encode(b)
  return format('%d', b.balance), FOREVER
end

return {
  load = load, free = free, wait = wait, take = take, refund = refund, reset = reset,
  encode = encode,
}
