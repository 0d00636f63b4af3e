-- A fixed window whose `extra` is 1, which aligns it with the clock.
return require 'rate/fixed'
