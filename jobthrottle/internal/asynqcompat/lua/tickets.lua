-- Reads tasks' types and tickets without sending the payloads that they are
-- stored with. It stops early once it has read its share of bytes.
--
-- KEYS tasks
-- Reply: for each task that was read, the first field of its message and the
--        message's end; or "" twice if it has no seat in a line.
local shared = ...
local call, sub = redis.call, string.sub

-- asynq writes the type first: a tag, a length in base 128, and the text.
local function first_field(msg)
  local length, at, unit = 0, 1, 1
  repeat
    at = at + 1
    local byte = string.byte(msg, at)
    length, unit = length + byte % 128 * unit, unit * 128
  until byte < 128
  return sub(msg, 1, at + length)
end

local reply = {}
for i, task in ipairs(KEYS) do
  local msg = shared.counted(call('HGET', task, 'msg'))
  local ticket = shared.seated_ticket(msg)
  reply[2 * i - 1] = ticket and first_field(msg) or ''
  reply[2 * i] = ticket and shared.message_end(msg, ticket) or ''
  if shared.has_read_enough() then break end
end
return reply
