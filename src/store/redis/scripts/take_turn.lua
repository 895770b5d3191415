-- Asks for a turn, which is the right to ship a metric now. Every host asks on its own timer, and a turn is
-- granted only if the previous one is far enough away in time, so the whole fleet ships at the rate of one
-- host.
--
-- Uses:    lib/common.lua and lib/once.lua, which are prepended, and define the helpers and constants
-- KEYS[1]: the metric's key prefix, from which lib/common.lua builds the keys
-- ARGV, after the ONCE_ARGS values with which `run_once` recognises a call that is sent twice:
--   1  the time by the client's clock, in Unix milliseconds
--   2  the minimum gap between two turns, in milliseconds
--   3  a token that identifies this turn, so that return_turn.lua can undo it
-- Returns: { 1 if the turn is granted and otherwise 0, the previous turn's time, the previous turn's token }.
--          The last two are empty if there was no previous turn.
local now = ARGV[ONCE_ARGS + 1]
local min_gap = tonumber(ARGV[ONCE_ARGS + 2])
local token = ARGV[ONCE_ARGS + 3]

return run_once(function()
  local previous_at, previous_token = unpack(call('HMGET', STATE_KEY, 'turn_at', 'turn_token'))
  -- The gap counts in both directions, so that a turn taken by a host whose clock is far ahead does not block
  -- the other hosts until their clocks catch up.
  local is_granted = not previous_at or math.abs(now - previous_at) >= min_gap
  if is_granted then
    call('HSET', STATE_KEY, 'turn_at', now, 'turn_token', token)
  end
  return { is_granted and 1 or 0, previous_at or '', previous_token or '' }
end)
