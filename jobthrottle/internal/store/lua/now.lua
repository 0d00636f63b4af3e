-- Replies with Redis's clock.
return require('clock').now
