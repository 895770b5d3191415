-- Records how far an instance (a host) has flushed its usage to the ledger, or removes the instance. A
-- billing system reads these times to learn when a day's figures are complete.
--
-- The files under "Uses" are prepended to this script. They build the names of the keys from KEYS[1], and
-- define `call`, which is `redis.call`, and `run_once`, which keeps a resent call from being applied twice.
--
-- Uses:    lib/common.lua, lib/once.lua, lib/ledger.lua
-- KEYS[1]: the ledger's key prefix
-- ARGV, after the values that lib/once.lua reads:
--   1  a fresh UUID. It becomes the ledger's `origin` if the ledger has none yet. A client that sees
--      `origin` change therefore knows that the ledger has been emptied (see head.lua).
--   2  the instance's name
--   3  the time through which the instance has flushed, in Unix milliseconds
--   4  the UUID of the instance's zone (its shared memory)
--   Without 3 and 4, the instance is removed.
-- Returns: the number of instances added or removed, which the client ignores
local new_origin = ARGV[ONCE_ARGS + 1]
local name = ARGV[ONCE_ARGS + 2]
local flushed_through = ARGV[ONCE_ARGS + 3]
local zone = ARGV[ONCE_ARGS + 4]

-- For how long the ledger remembers the name under which a zone last flushed.
local ZONE_NAME_TTL = 400 * MILLIS_PER_DAY

return run_once(function()
  call('HSETNX', STATE_KEY, 'origin', new_origin)
  if not zone then
    return call('HDEL', INSTANCES_KEY, name)
  end

  -- A zone that last flushed under another name belongs to a renamed instance. The entry under the old name
  -- is deleted, because its time would never advance again.
  local zone_key_name = 'zone:' .. zone
  local previous_name = call('SET', PREFIX .. zone_key_name, name, 'GET')
  expire_after(zone_key_name, ZONE_NAME_TTL)
  if previous_name and previous_name ~= name then
    call('HDEL', INSTANCES_KEY, previous_name)
  end
  return call('HSET', INSTANCES_KEY, name, flushed_through)
end)
