-- Says whether a metric has no window, record, level series or unsettled claim.
--
-- A record is an event, and a level series is the state of a gauge. A claim holds data while it is being
-- shipped, and is unsettled until that data has been deleted or put back.
--
-- Uses:    lib/common.lua, which is prepended, and defines `call` (`redis.call`) and the `*_KEY` names
-- KEYS[1]: the metric's key prefix, from which lib/common.lua builds those names
-- ARGV:    none
-- Returns: 1 if the metric is empty, and otherwise 0

-- Redis deletes a hash or a sorted set along with its last member, so an empty one does not exist.
if call('EXISTS', WINDOWS_KEY, RECORDS_KEY, LEVELS_KEY, CLAIMS_KEY) == 0 then
  return 1
end
return 0
