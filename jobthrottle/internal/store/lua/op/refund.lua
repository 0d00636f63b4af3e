-- Gives back the latest permits, or adds tokens.
local adjust = require 'adjust'
local give_back = require 'give_back'

return function(op)
  return adjust(op, function(b) give_back(b, op) end)
end
