-- Says what acquire would, and changes nothing.
local decide = require 'decide'

return function(op)
  return decide(op, false, false)
end
