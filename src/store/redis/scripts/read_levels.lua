-- Reads one page of a metric's level series, in no particular order. A level series is the state that the
-- store keeps between windows for one series of a gauge.
--
-- Uses:    lib/common.lua, which is prepended, and defines `call` and the constants
-- KEYS[1]: the metric's key prefix, from which lib/common.lua builds the keys
-- ARGV[1]: the HSCAN cursor, which is 0 for the first page
-- Returns: a list of three items:
--   1  the metric's `levels_version`, a counter that rises whenever a series gets its first write, or a late
--      write gives a series an earlier first window.
--      The client passes it to claim.lua, which uses it to detect a series that this read missed.
--   2  the cursor for the next page, which is 0 after the last page
--   3  a flat list of series keys, each followed by its series packed with SERIES_FORMAT
local next_cursor, keys_and_series = unpack(call('HSCAN', LEVELS_KEY, ARGV[1], 'COUNT', PAGE_SIZE))
local levels_version = call('HGET', STATE_KEY, 'levels_version') or '0'
return { levels_version, next_cursor, keys_and_series }
