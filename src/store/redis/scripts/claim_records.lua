-- Does one step of claiming records (events) from the head of a metric's queue, for shipping. The client
-- repeats the call until it is done, and then fetches the claimed records with read_records.lua.
--
-- The claim moves the records to a key of its own. They stay there until an ack deletes them or a release
-- puts them back in the queue.
--
-- The files under "Uses" are prepended to this script:
-- - lib/common.lua defines `call` (which is `redis.call`), PAGE_SIZE and the key names, which it builds from
--   KEYS[1].
-- - lib/once.lua defines ONCE_ARGS and `run_once`, which keeps a resent call from taking effect twice.
-- - lib/claims.lua defines the helpers for claims, and the statuses in the reply.
--
-- Uses:    lib/common.lua, lib/once.lua, lib/claims.lua
-- KEYS[1]: the metric's key prefix
-- ARGV, after the values that lib/once.lua reads:
--   1  the claim's id
--   2  "1" on the first step, and "0" on later ones
--   3  the maximum number of records that all steps together may take
-- Returns: { DONE or MORE, the time of the claim }, or { SETTLED }
local claim = claim_with_id(ARGV[ONCE_ARGS + 1])
local is_first_step = ARGV[ONCE_ARGS + 2] == '1'
local limit = tonumber(ARGV[ONCE_ARGS + 3])

return run_once(function()
  if is_first_step then
    open_claim(claim)
    -- Records are numbered as they are appended. The newest number so far becomes the claim's `reach`, the
    -- last number that it may take, so that the steps end even if appends go on.
    call('HSET', claim.state_key, 'reach', format_integer(newest_record_serial(RECORDS_KEY)))
  elseif claim_fate(claim) ~= 'open' then
    -- An ack or a release of this claim has begun or finished since the previous step.
    return { SETTLED }
  end

  local still_wanted = limit - call('ZCARD', claim.records_key)
  local last_serial = call('HGET', claim.state_key, 'reach')
  local moved = move_records(RECORDS_KEY, claim.records_key, last_serial, math.min(still_wanted, PAGE_SIZE))
  -- count_pending.lua reads this counter, so that it need not visit every claim.
  call('HINCRBY', STATE_KEY, 'claimed_records', moved)

  if moved == PAGE_SIZE and still_wanted > PAGE_SIZE then
    return { MORE, claim_time(claim) }
  end
  return { DONE, claim_time(claim) }
end)
