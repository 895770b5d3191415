-- Does one step of settling a claim: an ack deletes the claimed data, and a release puts it back. The client
-- repeats the call until it is done.
--
-- A claim holds windows or records (events) while they are being shipped. Its fate is `open` until settling
-- begins, and then `ack` or `release`. lib/claims.lua defines the statuses in the reply.
--
-- The files under "Uses" are prepended to this script. lib/common.lua builds key names from KEYS[1].
-- lib/once.lua gives `run_once`, which makes a call safe to send twice, and lib/settling.lua gives
-- `settle_step`, which does the work.
--
-- Uses:    lib/common.lua, lib/once.lua, lib/cells.lua, lib/claims.lua, lib/settling.lua
-- KEYS[1]: the metric's key prefix
-- ARGV, after the values that lib/once.lua reads:
--   1  the claim's id
--   2  "1" on the first step, and "0" on later ones
--   3  `ack` or `release`
-- Returns: { DONE }, { MORE }, { SETTLED } if another call got there first, or { REFUSED, a refusal code }
local claim = claim_with_id(ARGV[ONCE_ARGS + 1])
local is_first_step = ARGV[ONCE_ARGS + 2] == '1'
local wanted_fate = ARGV[ONCE_ARGS + 3]

return run_once(function()
  local current_fate = claim_fate(claim)
  if is_first_step then
    if current_fate ~= 'open' then
      return { SETTLED }
    end
  elseif not current_fate then
    -- The claim is gone: recover.lua, which settles abandoned claims, has finished what the earlier steps
    -- began.
    return { DONE }
  elseif current_fate ~= 'open' and current_fate ~= wanted_fate then
    return { SETTLED }
  end
  -- On a later step the fate can be `open` again. That happens if recover.lua went on with this release in
  -- the meantime, and was refused. A release is refused if a claimed cell (one series' value in one window)
  -- cannot be merged with an unclaimed cell in the same place, as when their kinds differ. `settle_step` then
  -- reopens the claim, which keeps whatever has not been put back. This step tries the release again.
  --
  -- `settle_step` returns a status, and after REFUSED also a refusal code. The braces collect both.
  return { settle_step(claim, wanted_fate) }
end)
