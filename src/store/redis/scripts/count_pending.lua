-- Counts a metric's records (events) that have not been acked: those in the queue, and those in claims.
--
-- A claim holds records while they are being shipped, and an ack deletes them once the sink has them.
--
-- Uses:    lib/common.lua, which is prepended, and defines `call`, `state_number` and the `*_KEY` names
-- KEYS[1]: the metric's key prefix, from which lib/common.lua builds the keys
-- ARGV:    none
-- Returns: the count
local queued = call('ZCARD', RECORDS_KEY)
-- The count of claimed records is wrong for good once Redis has evicted the state or a claim. So it is used
-- only while there are claims, and must not hide the records in the queue.
if call('EXISTS', CLAIMS_KEY) == 0 then
  return queued
end
return queued + math.max(state_number('claimed_records') or 0, 0)
