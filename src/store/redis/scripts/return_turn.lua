-- Undoes a turn to ship a metric (see take_turn.lua), so that another host can take a turn without waiting
-- out the gap between turns. Does nothing if another turn has been granted since.
--
-- A turn is the right to ship the metric now. Its token distinguishes it from another turn with the same
-- time.
--
-- The files under "Uses" are prepended to this script. lib/common.lua defines `call`, which is `redis.call`,
-- and reads KEYS[1], from which all key names are built. `run_once`, from lib/once.lua, keeps a call that is
-- sent twice from taking effect twice.
--
-- Uses:    lib/common.lua, lib/once.lua
-- KEYS[1]: the metric's key prefix
-- ARGV, after the values that lib/once.lua reads:
--   1, 2  the time and token of the turn to undo
--   3, 4  the time and token of the turn that it replaced. These are absent if it replaced none.
-- Returns: an empty list
local returned_at = ARGV[ONCE_ARGS + 1]
local returned_token = ARGV[ONCE_ARGS + 2]
local replaced_at = ARGV[ONCE_ARGS + 3]
local replaced_token = ARGV[ONCE_ARGS + 4]

return run_once(function()
  local latest_at, latest_token = unpack(call('HMGET', STATE_KEY, 'turn_at', 'turn_token'))
  if latest_at == returned_at and latest_token == returned_token then
    if replaced_at then
      call('HSET', STATE_KEY, 'turn_at', replaced_at, 'turn_token', replaced_token)
    else
      call('HDEL', STATE_KEY, 'turn_at', 'turn_token')
    end
  end
  return {}
end)
