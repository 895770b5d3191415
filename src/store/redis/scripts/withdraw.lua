-- Takes a metric off the list of metrics, unless it has been announced again since the client read the list.
--
-- Hosts announce their metrics in this list, so that any host can find and ship them. See announce.lua.
-- To announce a metric is to list its name with the current time and its description. A host withdraws a
-- metric that nobody has announced for a long time, once the store has none of its data left.
--
-- Uses:    lib/common.lua, which is prepended to this file, and defines the helpers and constants
-- KEYS[1]: the key prefix of the list of metrics, which lib/common.lua reads into PREFIX
-- ARGV[1]: the metric's name
-- ARGV[2]: the announcement as the client read it: its time, a space, and the description
-- Returns: nothing
local metric = ARGV[1]
local expected_announcement = ARGV[2]

-- `announcements` maps each name to its announcement, and `names` keeps the same names in order for paging.
if call('HGET', PREFIX .. 'announcements', metric) == expected_announcement then
  call('HDEL', PREFIX .. 'announcements', metric)
  call('ZREM', PREFIX .. 'names', metric)
  -- The metric still has keys that must expire. See sweep.lua.
  call('ZADD', WITHDRAWN_KEY, format_integer(now_millis()), metric)
end
