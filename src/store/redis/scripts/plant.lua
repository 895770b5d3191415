-- Stores a cell directly, even in a window that is closed to writes. Only the store's contract tests use
-- this, to set up states that ordinary calls cannot reach.
--
-- A cell is what one series holds in one window. A window is closed to writes once shipping has reached it.
--
-- lib/common.lua is prepended to this script. It defines `call`, which is `redis.call`, and builds the names
-- of the keys from KEYS[1].
--
-- Uses:    lib/common.lua
-- KEYS[1]: the metric's key prefix
-- ARGV[1]: the start of the cell's window
-- ARGV[2]: the cell's series key
-- ARGV[3]: the cell, packed as lib/cells.lua describes
-- Returns: 1 if the window is new, and otherwise 0
local window = ARGV[1]
call('HSET', window_key(window), ARGV[2], ARGV[3])
-- WINDOWS_KEY lists the windows that wait to be shipped. A window's start is both its score and its member.
return call('ZADD', WINDOWS_KEY, window, window)
