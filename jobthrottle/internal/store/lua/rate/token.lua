-- Token bucket: holds `count` tokens and gains `refill` every `window`. Periods
-- are counted from the take that found it full.
--
-- Value: "used at": tokens missing, and the start of the current period.
return function(value, now, count, window, refill, n, start)
  local used, at = string.match(value or '0 0', '^(%d+) (%d+)')
  local periods = math.max(math.floor((now - at) / window), 0)
  used, at = used - periods * refill, at + periods * window
  if used <= 0 then used, at = 0, now end

  local wait = used + n > count and at + math.ceil((used + n - count) / refill) * window - now or 0
  if start then
    used = used + n
    value = used > 0 and string.format('%d %d', used, at)
  end
  return count - used, wait, at + math.ceil(used / refill) * window - now, value
end
