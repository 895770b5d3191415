-- Deletes some of the expired keys of a metric that has been withdrawn from the list of metrics.
--
-- A metric's expired keys are normally deleted whenever a new sender writes or ships it. A withdrawn metric
-- gets no new senders, so hosts run this script on it until no key is left to expire.
--
-- Uses:    lib/common.lua, which is prepended, and defines the helpers and constants
-- KEYS[1]: the metric's key prefix
-- ARGV:    none
-- Returns: the time at which the next key expires, in Unix milliseconds, or nil if no key is left to expire
delete_expired_keys()
local next_expiry = call('ZRANGE', EXPIRIES_KEY, 0, 0, 'WITHSCORES')[2]
return next_expiry and tonumber(next_expiry) or false
