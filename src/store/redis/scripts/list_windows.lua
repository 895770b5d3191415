-- Lists a metric's unclaimed time windows in a range, oldest first.
--
-- Uses:    lib/common.lua
-- KEYS[1]: the metric's key prefix
-- ARGV[1]: the start of the range, inclusive, in Unix milliseconds
-- ARGV[2]: the end of the range, exclusive
-- ARGV[3]: the maximum number of windows to return
-- Returns: a list of the windows' start times
return call('ZRANGE', WINDOWS_KEY, ARGV[1], '(' .. ARGV[2], 'BYSCORE', 'LIMIT', 0, ARGV[3])
