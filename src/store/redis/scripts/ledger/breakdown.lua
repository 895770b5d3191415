-- Reads one tenant's usage by resource from the ledger, all as of the same moment.
--
-- A resource is a subdivision of a tenant, and a meter is one flow or stock.
--
-- The files under "Uses" are prepended to this script. lib/common.lua defines `call`, which is `redis.call`,
-- and reads KEYS[1], from which lib/ledger.lua builds the key names.
--
-- Uses:    lib/common.lua, lib/ledger.lua
-- KEYS[1]: the ledger's key prefix
-- ARGV[1]: the tenant
-- ARGV[2]: the day whose flows to read, in days since 1970-01-01
-- Returns: nil for an unknown tenant, and otherwise a list of three items:
--   1  a list of the tenant's resources
--   2  the day's flows: a flat list of `METER:RESOURCE`, each followed by its amount
--   3  the stocks: a flat list of `METER:RESOURCE`, each followed by `AMOUNT TIME`, where TIME is when
--      the amount was reported, in Unix milliseconds
local tenant = ARGV[1]
local day = ARGV[2]

if not call('ZSCORE', TENANTS_KEY, tenant) then
  return false
end
return {
  call('HKEYS', resources_key(tenant)),
  call('HGETALL', flows_key(tenant, day)),
  call('HGETALL', stocks_key(tenant)),
}
