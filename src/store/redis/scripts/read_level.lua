-- Reads one level series (gauge) of a metric.
--
-- Uses:    lib/common.lua
-- KEYS[1]: the metric's key prefix
-- ARGV[1]: the series key
-- Returns: the series, packed with SERIES_FORMAT, or nil if there is no such series
return call('HGET', LEVELS_KEY, ARGV[1])
