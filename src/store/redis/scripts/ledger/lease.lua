-- Takes, renews or gives up a lease: the sole right to measure something for the usage ledger. Leases keep
-- two hosts from measuring the same resource (a subdivision of a tenant) at once. A lease expires, so that a
-- holder that dies does not keep it.
--
-- The files under "Uses" are prepended to this script. They define `call` (`redis.call`), PREFIX (KEYS[1]),
-- and `run_once`, which keeps a resent call from running twice and reads the first ONCE_ARGS values of ARGV.
--
-- Uses:    lib/common.lua, lib/once.lua, lib/ledger.lua
-- KEYS[1]: the ledger's key prefix
-- ARGV, after the values that lib/once.lua reads:
--   1  the name of what is to be measured, which is one resource of one tenant
--   2  the UUID of the caller, which a host generates anew for each measurement
--   3  for how many milliseconds to hold the lease, or 0 to give it up
-- Returns: 0 if another caller holds the lease, and otherwise 1
local lease_key = PREFIX .. 'lease:' .. ARGV[ONCE_ARGS + 1]
local caller = ARGV[ONCE_ARGS + 2]
local duration = ARGV[ONCE_ARGS + 3]

return run_once(function()
  local holder = call('GET', lease_key)
  if holder and holder ~= caller then
    return 0
  end
  if duration == '0' then
    call('DEL', lease_key)
  else
    call('SET', lease_key, caller, 'PX', duration)
  end
  return 1
end)
