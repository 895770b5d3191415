-- Reads one tenant's usage by resource from the ledger, all as of the same moment. If the tenant is large,
-- the script stops after some of the days and months, and the client asks for the others in another call.
--
-- A resource is a subdivision of a tenant, and a meter is one flow or stock.
--
-- The files under "Uses" are prepended to this script. lib/common.lua defines `call`, which is `redis.call`,
-- and reads KEYS[1], from which the other files build the key names.
--
-- Uses:    lib/common.lua, lib/ledger.lua, lib/months.lua
-- KEYS[1]: the ledger's key prefix
-- ARGV[1]: the tenant
-- ARGV[2]: the budget: about how many hash fields this call may read
-- ARGV[3]: and the rest are two lists, each of which starts with its length: the days whose flows to read, in
--          days since 1970-01-01, and the months, in months since January 1970
-- Returns: a list of five items:
--   1  1 if the tenant is known, and otherwise 0. A tenant that has been forgotten may still have months.
--   2  a list of the tenant's resources
--   3  the stocks: a flat list of `METER:RESOURCE`, each followed by `AMOUNT TIME`, where TIME is when
--      the amount was reported, in Unix milliseconds
--   4  for each day that was read, its flows: a flat list of `METER:RESOURCE`, each followed by its amount
--   5  the same for each month that was read
local tenant = ARGV[1]
budget = tonumber(ARGV[2])
local days, months = unpack(argument_lists(3))

-- Returns the rows in `hash` as a flat list, without the totals and the counted parts that are beside them.
local function list_rows(hash)
  local list = {}
  for field, amount in pairs(hash) do
    if field:sub(1, 1) ~= COUNTED and field:find(':', 1, true) then
      list[#list + 1] = field
      list[#list + 1] = amount
    end
  end
  return list
end

local function read_day(day)
  return read_hash(flows_key(tenant, day))
end

-- Reads a month, with whatever the first release has added to its days since they were counted.
local function read_month(month)
  local rows = read_hash(month_key(tenant, month))
  local _, is_behind = counted_sequence()
  if not is_behind then
    return rows
  end
  for day in pairs(uncounted_totals(read_hash(totals_key(tenant)))) do
    if month_of_day(day) == month then
      for field, amount in pairs(uncounted_rows(read_day(day))) do
        rows[field] = add_within_limits(rows[field], amount)
      end
    end
  end
  return rows
end

-- Lists the rows that `read` returns for each of `periods`, until the budget is spent.
local function list_periods(periods, read)
  local lists = {}
  for index, period in ipairs(periods) do
    if budget <= 0 then
      break
    end
    lists[index] = list_rows(read(period))
  end
  return lists
end

local day_rows = list_periods(days, read_day)
local month_rows = list_periods(months, read_month)
return {
  call('ZSCORE', TENANTS_KEY, tenant) and 1 or 0,
  call('HKEYS', resources_key(tenant)),
  call('HGETALL', stocks_key(tenant)),
  day_rows,
  month_rows,
}
