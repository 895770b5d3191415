-- Reads some of the totals of several tenants from the usage ledger.
--
-- A meter is one flow or stock. A resource is a part of a tenant, such as a project, and a total is a meter's
-- sum over all of a tenant's resources. DAY is a number of days since 1970-01-01, and a month is a number of
-- months since January 1970.
--
-- The files under "Uses" are prepended to this script. lib/common.lua defines `call`, which is `redis.call`,
-- and reads KEYS[1], from which all key names are built.
--
-- Uses:    lib/common.lua, lib/ledger.lua, lib/months.lua
-- KEYS[1]: the ledger's key prefix
-- ARGV[1]: the budget: about how many hash fields this call may read in order to find uncounted days
-- ARGV[2]: and the rest are four lists, each of which starts with its length:
--   1  the fields to read, each `stock:METER` or `flow:DAY:METER`
--   2  the months to read
--   3  the meters to read in those months
--   4  the tenants
-- Returns: a list with one item for each tenant, which ends early if the budget is spent. The item is nil if
--   the tenant is unknown and had no flows in the months. Otherwise it is a list of three items:
--   1  the number of the tenant's resources
--   2  a list of the fields' values, with nil for a missing field
--   3  a list of each meter's sum over the months
budget = tonumber(ARGV[1])
local fields, months, meters, tenants = unpack(argument_lists(2))
local counted, is_behind = counted_sequence()

-- Returns the values of `names` in the hash at `key`. Lua's `unpack` cannot take a list of any length.
local function read_fields(key, names)
  if 0 < #names and #names <= PAGE_SIZE then
    return call('HMGET', key, unpack(names))
  end
  local values = {}
  for first = 1, #names, PAGE_SIZE do
    local page = call('HMGET', key, unpack(names, first, math.min(first + PAGE_SIZE - 1, #names)))
    for _, value in ipairs(page) do
      values[#values + 1] = value
    end
  end
  return values
end

-- Returns whether the first release may have changed the tenant's days since they were counted in the months.
local function may_have_uncounted_days(tenant)
  return is_behind and tonumber(call('ZSCORE', CHANGED_KEY, tenant) or 0) > counted
end

-- Returns each meter's sum over the months, and whether the tenant had any flows in them.
local function sum_months(tenant)
  local sums = {}
  local had_flows = false
  if #months == 0 then
    return sums, had_flows
  end

  local uncounted = may_have_uncounted_days(tenant) and uncounted_totals(read_hash(totals_key(tenant))) or {}
  for _, month in ipairs(months) do
    had_flows = had_flows or call('EXISTS', month_key(tenant, month)) == 1
    for index, total in ipairs(read_fields(month_key(tenant, month), meters)) do
      sums[index] = (sums[index] or 0) + parse_amount(total)
    end
    for day, amounts in pairs(uncounted) do
      if month_of_day(day) == month then
        for index, meter in ipairs(meters) do
          sums[index] = sums[index] + (amounts[meter] or 0)
        end
      end
    end
  end
  for index, sum in ipairs(sums) do
    sums[index] = within_limits(sum)
  end
  return sums, had_flows
end

local reply = {}
for index, tenant in ipairs(tenants) do
  local month_sums, had_flows = sum_months(tenant)
  if had_flows or call('ZSCORE', TENANTS_KEY, tenant) then
    local resource_count = call('HLEN', resources_key(tenant))
    reply[index] = { resource_count, read_fields(totals_key(tenant), fields), month_sums }
  else
    -- Redis turns false into nil in the reply. A Lua nil would end the list.
    reply[index] = false
  end
  if budget <= 0 then
    break
  end
end
return reply
