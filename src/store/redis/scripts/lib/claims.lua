-- Helpers for the scripts that take, read or settle claims. lib/common.lua is prepended, and defines PREFIX,
-- CLAIMS_KEY, `call` (which is `redis.call`), `format_integer` and `now_millis`.
--
-- A claim holds windows or records (events) while a host ships them to a sink. The claimed data moves to keys
-- of the claim's own, which hides it from reads and from other claims. The claim is then settled: an ack
-- deletes the data, and a release puts it back.

-- A large claim is taken or settled in several steps, one call each. The reply to a step starts with one of
-- these statuses. src/store/redis/claims.rs has the same numbers.
local DONE = 0
-- There is work left, so the client must send another step.
local MORE = 1
-- Another call has settled the claim, or has begun to.
local SETTLED = 2
-- No claim was taken, because a gauge has a new series. Before it claims, the client reads the gauge's values
-- (its levels) and copies each into the windows that had no write. A series that started after that read
-- would be missing from those windows.
local LEVELS_CHANGED = 3
-- A release could not put back a cell, which is what one series holds in one window. An unclaimed cell was
-- already in its place, and the two differ in kind or have a sum that cannot be stored. A refusal code from
-- lib/cells.lua follows.
local REFUSED = 4

-- Returns a table with a claim's id and the names of its keys.
local function claim_with_id(id)
  local claim_key = PREFIX .. 'claim:' .. id
  return {
    id = id,
    -- A hash with the fields `fate` (see `claim_fate`) and `reach`. The reach is a limit that the first step
    -- sets, so that later steps do not go on taking newer data. A claim of windows takes only those that
    -- start before its reach. Records are numbered as they are queued, and a claim of records takes none
    -- whose serial number is above its reach.
    state_key = claim_key,
    -- A sorted set of the starts of the claimed windows.
    windows_key = claim_key .. ':windows',
    -- A sorted set of the claimed records, scored by serial number.
    records_key = claim_key .. ':records',
    -- Followed by a window's start, this names the hash of that window's cells.
    window_prefix = claim_key .. ':window:',
  }
end

-- Returns what is happening to a claim: 'open' until settling begins, then 'ack' or 'release', and false
-- once the claim is gone.
local function claim_fate(claim)
  return call('HGET', claim.state_key, 'fate')
end

-- Registers a new, empty claim, taken at the server's current time.
local function open_claim(claim)
  call('ZADD', CLAIMS_KEY, format_integer(now_millis()), claim.id)
  call('HSET', claim.state_key, 'fate', 'open')
end

-- Returns when a claim was taken, in Unix milliseconds.
local function claim_time(claim)
  return tonumber(call('ZSCORE', CLAIMS_KEY, claim.id))
end

-- Moves up to `limit` records from the head of one queue to another, stopping after the serial number
-- `last_serial`. The records keep their serial numbers, and so their order. Returns how many were moved.
local function move_records(from_key, to_key, last_serial, limit)
  local entries = call('ZRANGE', from_key, '-inf', last_serial, 'BYSCORE', 'LIMIT', 0, limit, 'WITHSCORES')
  -- ZRANGE puts each member before its score, and ZADD wants the score first.
  for index = 1, #entries, 2 do
    entries[index], entries[index + 1] = entries[index + 1], entries[index]
  end
  local count = #entries / 2
  if count > 0 then
    call('ZADD', to_key, unpack(entries))
    call('ZREMRANGEBYRANK', from_key, 0, count - 1)
  end
  return count
end
