-- Pauses the gate for span, where 0 resumes it. Its reason is text. A pause is
-- never shortened by another: each may stand for an upstream's word.
local shared = require 'shared'
local expiry = require 'expiry'
local controls = require 'controls'
local obstacles = require 'line/obstacles'

return function(op)
  local ends = expiry.time_after(op.span)
  local earlier = controls.in_force[shared.WHOLE_PAUSE]
  if ends == 0 or not earlier or ends >= earlier.ends then
    controls.set(shared.WHOLE_PAUSE, ends, 0, op.text)
  end
  if ends == 0 then obstacles.rouse_all() end
  return {}
end
