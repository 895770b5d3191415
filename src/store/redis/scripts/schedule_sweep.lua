-- Sets when a withdrawn metric is next swept of its expired keys. See sweep.lua.
--
-- Uses:    lib/common.lua, which is prepended, and defines `call` (`redis.call`) and WITHDRAWN_KEY
-- KEYS[1]: the key prefix of the list of metrics
-- ARGV[1]: the metric's name
-- ARGV[2]: the time, in Unix milliseconds. Without it, the metric needs no more sweeps.
-- Returns: nothing
local metric = ARGV[1]
local due_at = ARGV[2]

if due_at then
  call('ZADD', WITHDRAWN_KEY, due_at, metric)
else
  call('ZREM', WITHDRAWN_KEY, metric)
end
