-- Reads the server's clock, which is the one clock that all hosts share.
--
-- This is a script, and not a plain TIME command, so that it fails like any other call while the server is
-- loading its data.
--
-- KEYS:    none, so that any node of a cluster can run it
-- ARGV:    none
-- Returns: the time in Unix milliseconds
local seconds_and_micros = redis.call('TIME')
return seconds_and_micros[1] * 1000 + math.floor(seconds_and_micros[2] / 1000)
