-- Gives up the reservation of a job that was not stored. Reads key and lease.
local room = require 'line/room'

return function(op)
  room.release(op)
  return {}
end
