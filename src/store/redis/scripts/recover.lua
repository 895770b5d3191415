-- Does one step of recovering a metric's old claims. The readers that took them are presumed dead. The
-- client repeats the call until the reply starts with DONE.
--
-- A claim moves windows or records (events) to keys of its own while they are being shipped. An ack then
-- deletes them, or a release puts them back. lib/settling.lua does both. It also defines `budget`, which is
-- how much more work this step may do, and the counts `restored_windows` and `restored_records`.
--
-- An old claim is released, which puts its data back to be shipped again. The exception is a claim whose
-- reader died partway through the ack, which the claim's `fate` shows. The sink already has that data, so the
-- ack is finished instead.
--
-- A release is refused if a claimed cell (what one series holds in one window) meets an unclaimed cell that
-- it cannot be combined with, such as one of another kind. That does not happen in normal operation, because
-- a claim closes its windows to writes.
--
-- The files under "Uses" are prepended to this script. lib/common.lua gives `call` (which is `redis.call`),
-- and builds key names such as CLAIMS_KEY from KEYS[1].
--
-- Uses:    lib/common.lua, lib/once.lua, lib/cells.lua, lib/claims.lua, lib/settling.lua
-- KEYS[1]: the metric's key prefix
-- ARGV, after the values that lib/once.lua reads:
--   1  the age from which a claim is recovered, in milliseconds
-- Returns: { REFUSED, a refusal code } if a release is refused, and otherwise a list of five items:
--   1  DONE or MORE
--   2  the number of claims that this step finished releasing
--   3  the number of windows that this step put back
--   4  the number of records that this step put back
--   5  when the oldest of the released claims was taken, or 0 if there was none
local min_age = tonumber(ARGV[ONCE_ARGS + 1])

-- What each claim takes from the step's `budget`, besides its contents. A claim needs more Redis commands
-- than a window, which costs 1.
local CLAIM_COST = 4

return run_once(function()
  local cutoff = format_integer(now_millis() - min_age)
  local status = MORE
  local released_claims = 0
  local oldest_taken_at = 0

  while budget > 0 do
    local oldest = call('ZRANGE', CLAIMS_KEY, '-inf', cutoff, 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
    local claim_id, taken_at = unpack(oldest)
    if not claim_id then
      status = DONE
      break
    end

    local claim = claim_with_id(claim_id)
    local fate = 'release'
    if claim_fate(claim) == 'ack' then
      fate = 'ack'
    end
    local outcome, refusal = settle_step(claim, fate)
    if outcome == REFUSED then
      return { REFUSED, refusal }
    end
    if outcome == DONE and fate == 'release' then
      if released_claims == 0 then
        oldest_taken_at = tonumber(taken_at)
      end
      released_claims = released_claims + 1
    end
    budget = budget - CLAIM_COST
  end
  return { status, released_claims, restored_windows, restored_records, oldest_taken_at }
end)
