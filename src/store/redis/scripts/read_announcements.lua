-- Reads one page of the list of metrics, in byte order of name. Hosts use that list to find the metrics to
-- ship. A metric's entry, its *announcement*, is written by announce.lua as `TIME DESCRIPTION`. The store
-- does not interpret the description.
--
-- lib/common.lua is prepended to this script, and defines PREFIX and `call` (which is `redis.call`).
--
-- Uses:    lib/common.lua
-- KEYS[1]: the key prefix of the list of metrics, which lib/common.lua calls PREFIX
-- ARGV[1]: where to start, as ZRANGE BYLEX takes it: `-` for the beginning, or `(NAME` for after a name
-- ARGV[2]: the maximum number of metrics to return
-- Returns: a list of { name, description, time of the announcement in Unix milliseconds }
local start = ARGV[1]
local limit = ARGV[2]

local page = {}
for index, metric in ipairs(call('ZRANGE', PREFIX .. 'names', start, '+', 'BYLEX', 'LIMIT', 0, limit)) do
  -- A name whose announcement is missing, as when Redis has evicted the hash to free memory, reads as time 0
  -- with no description.
  local announcement = call('HGET', PREFIX .. 'announcements', metric) or '0 '
  local announced_at, description = announcement:match('^(%d+) (.*)$')
  page[index] = { metric, description, announced_at }
end
return page
