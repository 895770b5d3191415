-- Reads some of the totals of several tenants from the usage ledger.
--
-- A meter is one flow or stock. A resource is a part of a tenant, such as a project, and a total is a meter's
-- sum over all of a tenant's resources. DAY is a number of days since 1970-01-01.
--
-- The files under "Uses" are prepended to this script. lib/common.lua defines `call`, which is `redis.call`,
-- and reads KEYS[1], from which all key names are built.
--
-- Uses:    lib/common.lua, lib/ledger.lua
-- KEYS[1]: the ledger's key prefix
-- ARGV:    the number of fields to read; then those fields, each `stock:METER` or `flow:DAY:METER`; and
--          then the tenants
-- Returns: a list with one item for each tenant. The item is nil for an unknown tenant, and otherwise
--          { the number of its resources, a list of the fields' values with nil for a missing field }.
local field_count = tonumber(ARGV[1])
local last_field_arg = 1 + field_count

local reply = {}
for tenant_arg = last_field_arg + 1, #ARGV do
  local tenant = ARGV[tenant_arg]
  -- Redis turns false into nil in the reply. A Lua nil would end the list.
  local item = false
  if call('ZSCORE', TENANTS_KEY, tenant) then
    local resource_count = call('HLEN', resources_key(tenant))
    if field_count > 0 then
      item = { resource_count, call('HMGET', totals_key(tenant), unpack(ARGV, 2, last_field_arg)) }
    else
      -- HMGET fails without any field.
      item = { resource_count, {} }
    end
  end
  reply[tenant_arg - last_field_arg] = item
end
return reply
