-- Adds a metric to the list of metrics, so that any host can find and ship it. The metric's entry, its
-- *announcement*, is the current time and the description. An earlier entry for the metric is replaced.
--
-- lib/common.lua is prepended to this script, and defines `call` (which is `redis.call`) and the helpers.
--
-- Uses:    lib/common.lua
-- KEYS[1]: the key prefix of the list of metrics, which lib/common.lua calls PREFIX
-- ARGV[1]: the metric's name
-- ARGV[2]: the metric's description, which the store does not interpret
-- Returns: nothing
local metric = ARGV[1]
local description = ARGV[2]

-- Every score is 0, which keeps the names in byte order for read_announcements.lua to page through.
call('ZADD', PREFIX .. 'names', 0, metric)
call('HSET', PREFIX .. 'announcements', metric, format_integer(now_millis()) .. ' ' .. description)
