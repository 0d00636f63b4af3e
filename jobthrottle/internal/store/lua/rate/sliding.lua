-- Sliding window: at most `count` permits in any `window`.
--
-- Value: "used at part " and then "at:n " for each older entry, oldest first.
-- `at` and `part` are the time and size of the newest entry.
--
-- Memory is bounded by merging a permit into the newest entry, which then takes
-- the later time: a permit may be freed late, never early. An entry stops
-- growing at 1/128 of the count or 1/32 of the window, so counts up to 128 are
-- exact and larger ones hold back less than 1%.
return function(value, now, count, window, _, n, start, margin)
  local used, at, part, from = 0, 0, 0, nil -- `from` is where the live older entries begin
  if value then
    used, at, part, from = string.match(value, '^(%d+) (%d+) (%d+) ()')
    used, at, part = used + 0, at + 0, part + 0
    if at <= now - window then used, at, part, from = 0, 0, 0, nil end
  end
  while from and from < #value do
    local taken_at, size, rest = string.match(value, '^(%d+):(%d+) ()', from)
    if taken_at + 0 > now - window then break end
    used, from = used - size, rest
  end

  local wait = 0
  if used + n > count then
    local rounds = math.max(math.ceil(n / count), 1)
    local over, freed_at, entry = used + n - rounds * count, at, from
    if over <= 0 then freed_at = now - window end
    while over > 0 and entry < #value do
      local taken_at, size, rest = string.match(value, '^(%d+):(%d+) ()', entry)
      over, entry = over - size, rest
      if over <= 0 then freed_at = taken_at + 0 end
    end
    wait = freed_at + rounds * window - now
  end

  if start then
    local older = from and from < #value and string.sub(value, from) or ''
    if n > 0 then
      local taken_at, slot = start + margin, window / 32
      -- Only an overdraft can outgrow the bound that merging gives.
      if taken_at > at and part > 0 and #older < 6000 and (part * 128 >= count or taken_at - taken_at % slot > at) then
        older, part = older .. string.format('%d:%d ', at, part), 0
      end
      used, at, part = used + n, taken_at > at and taken_at or at, part + n
    end
    value = used > 0 and string.format('%d %d %d ', used, at, part) .. older
  end
  return count - used, wait, used > 0 and at + window - now or 0, value, not start
end
