-- Takes a permit for a direct caller. Reads what decide.lua does.
local decide = require 'decide'

return function(op)
  return decide(op, true, true)
end
