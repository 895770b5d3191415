-- Reads the stored state of one series of a gauge. The store calls a gauge's value a level.
--
-- Uses:    lib/common.lua
-- KEYS[1]: the metric's key prefix
-- ARGV[1]: the series key
-- Returns: the state, packed with SERIES_FORMAT (see lib/common.lua), or nil if there is no such series
return call('HGET', LEVELS_KEY, ARGV[1])
