-- Says in which time window a write would land. That is the window at which the write is aimed, unless a
-- claim has closed that window to writes.
--
-- A claim takes windows for shipping, and raises the metric's watermark, a time, past them. Every window that
-- starts before the watermark is closed. A write that is aimed at one lands in the first open window.
--
-- The files under "Uses" are prepended to this script. lib/common.lua defines `call`, which is `redis.call`,
-- and builds the key names from KEYS[1]. It also defines `landing_window` and `state_number`.
--
-- Uses:    lib/common.lua
-- KEYS[1]: the metric's key prefix
-- ARGV[1]: the start of the window at which the write is aimed, in Unix milliseconds
-- ARGV[2]: the length of the metric's windows, in milliseconds
-- Returns: the start of the window in which the write would land
local aimed_window = tonumber(ARGV[1])
local resolution = tonumber(ARGV[2])
return landing_window(state_number('watermark'), aimed_window, resolution)
