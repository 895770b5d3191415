-- Counts a metric's records (events) that have not been acked: those in the queue, and those in claims.
--
-- A claim holds records while they are being shipped, and an ack deletes them once the sink has them.
--
-- Uses:    lib/common.lua, which is prepended, and defines `call`, `state_number` and RECORDS_KEY
-- KEYS[1]: the metric's key prefix, from which lib/common.lua builds the keys
-- ARGV:    none
-- Returns: the count
local queued = call('ZCARD', RECORDS_KEY)
local claimed = state_number('claimed_records') or 0
return queued + claimed
