-- Stands for an algorithm that only a newer worker has, so that a plan which
-- names one can still be read. It holds nothing back and leaves its key alone.
local function nothing()
  return 0
end

return {
  unknown = true, own_key = true,
  load = nothing, free = nothing, wait = nothing, take = nothing, refund = nothing, reset = nothing,
}
