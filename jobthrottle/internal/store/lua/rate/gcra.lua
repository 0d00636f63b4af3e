-- GCRA: one permit every window/count, of which `burst` may start at once.
--
-- Value: "used part at": at time `at`, `used` permits had not yet drained, and
-- the first of them had lost `part` of its `window` parts. Each microsecond
-- drains `count` parts. Whole numbers keep it free of drift where the interval is
-- no whole number of microseconds, and a level, unlike an arrival time, keeps its
-- meaning when the count changes. Permits are counted apart from their parts,
-- since burst x window can be too large for a Lua number to hold exactly.

-- What `used` and `part` become once the first permit has lost `parts` in all.
local function drain(used, parts, window)
  local drained = math.floor(parts / window)
  if drained >= used then return 0, 0 end
  return used - drained, math.max(parts - drained * window, 0)
end

return function(value, now, count, window, burst, n, start)
  local used, part, at = string.match(value or '0 0 0', '^(%d+) (%d+) (%d+)')
  used, part, at = used + 0, part + 0, at + 0
  local level, lost = drain(used, part + (now - at) * count, window)
  local over = level + n - burst
  local wait = over > 0 and math.max(math.ceil((over * window - lost) / count), 1) or 0

  if start and n > 0 then
    if start == now and at <= now then
      used, part, at = level + n, lost, now
      level = used
    else
      if start > at then
        used, part = drain(used, part + (start - at) * count, window)
        at = start
      end
      used = used + n
      level, lost = drain(used, part + (now - at) * count, window)
    end
    value = string.format('%d %d %d', used, part, at)
  end
  local reset = level > 0 and math.max(math.ceil((level * window - lost) / count), 1) or 0
  return burst - level, wait, reset, level > 0 and value
end
