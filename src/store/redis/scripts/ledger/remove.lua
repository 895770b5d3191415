-- Removes a whole tenant from the usage ledger, or one resource of a tenant. The stocks of a removed
-- resource are subtracted from the tenant's totals. Its flows stay, because that usage has happened.
--
-- A resource is a subdivision of a tenant, and a meter is one flow or stock. lib/ledger.lua describes the
-- keys.
--
-- The files under "Uses" are prepended to this script. lib/common.lua defines `call`, which is `redis.call`,
-- and reads KEYS[1], from which all key names are built. `run_once`, from lib/once.lua, keeps a call that is
-- sent twice from taking effect twice.
--
-- Uses:    lib/common.lua, lib/once.lua, lib/ledger.lua, lib/months.lua
-- KEYS[1]: the ledger's key prefix
-- ARGV, after the values that lib/once.lua reads:
--   1  the tenant
--   2  optional: the resource. Without it, the whole tenant is removed.
-- Returns: 1 if the tenant or resource existed, and otherwise 0
local tenant = ARGV[ONCE_ARGS + 1]
local resource = ARGV[ONCE_ARGS + 2]

return run_once(function()
  local total_fields = call('HKEYS', totals_key(tenant))
  if not resource then
    local had_months = remove_tenant_months(tenant)
    local was_known = remove_tenant(tenant, total_fields) == 1
    return (was_known or had_months) and 1 or 0
  end
  if call('HDEL', resources_key(tenant), resource) == 0 then
    return 0
  end

  for _, total_field in ipairs(total_fields) do
    -- The tenant's totals have a field `stock:METER` for each stock. The other fields are left alone.
    local meter = total_field:match('^stock:(.*)')
    if meter then
      local row_field = meter .. ':' .. resource
      local amount = parse_amount(call('HGET', stocks_key(tenant), row_field))
      call('HDEL', stocks_key(tenant), row_field)
      local old_total = parse_amount(call('HGET', totals_key(tenant), total_field))
      call('HSET', totals_key(tenant), total_field, format_integer(math.max(old_total - amount, 0)))
    end
  end
  -- This puts the tenant in the list that changed_tenants.lua reads.
  mark_changed({ tenant })
  return 1
end)
