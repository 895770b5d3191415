-- Keeps the usage ledger's calendar months equal to the sums of their days. A script includes this file after
-- lib/common.lua and lib/ledger.lua, which define `call` (`redis.call`), PREFIX, and the keys of the days.
--
-- A resource is a subdivision of a tenant, and a meter is one flow or stock. A row is the amount of one meter
-- for one resource, and a total is the sum of a meter's rows.
--
-- Hosts of the first release may share the ledger. They add to days, and delete old days and idle tenants,
-- but know nothing of months. So beside each flow METER, every day has a flow `+METER`, which is the part of
-- METER that has been *counted* in the month. If the two differ, the difference has yet to be added to the
-- month.
--
-- To the first release, `+METER` is an ordinary flow that its conf does not declare. It never shows that
-- flow, and it deletes both flows in the same step, so a day that is deleted and written again is not taken
-- for counted. A meter's own name cannot start with `+`.
local COUNTED = '+'
-- Counting one row costs this much of the budget (see lib/ledger.lua).
local ROW_COUNTING_COST = 8

-- A sorted set of the months that the ledger has. A month is a number of months since January 1970.
local MONTHS_KEY = PREFIX .. 'months'

-- Names a hash with the fields `METER` for a tenant's totals in a month, and `METER:RESOURCE` for its rows.
local function month_key(tenant, month)
  return PREFIX .. 'month:' .. tenant .. ':' .. month
end

-- Names a sorted set of the tenants that had flows in a month. Every score is 0, so the set is in byte order.
local function month_tenants_key(month)
  return PREFIX .. 'month_tenants:' .. month
end

-- Returns, as text, the month of a day that is counted from 1970-01-01.
local function month_of_day(day)
  -- These years start on 1 March, so that a leap day is the last day of its year. The calendar repeats every
  -- 400 years, or 146,097 days, and one such cycle began 719,468 days before 1970.
  local days = tonumber(day) + 719468
  local cycle = math.floor(days / 146097)
  local day_of_cycle = days % 146097
  local leap_days = math.floor(day_of_cycle / 1460) - math.floor(day_of_cycle / 36524)
    + math.floor(day_of_cycle / 146096)
  local year_of_cycle = math.floor((day_of_cycle - leap_days) / 365)
  local year_start = 365 * year_of_cycle + math.floor(year_of_cycle / 4) - math.floor(year_of_cycle / 100)
  -- From March on, every five months have 153 days.
  local months_since_march = math.floor((5 * (day_of_cycle - year_start) + 2) / 153)
  return format_integer((400 * cycle + year_of_cycle - 1970) * 12 + months_since_march + 2)
end

-- Returns the number from 0 to MAX_SAFE_INTEGER that is nearest to `amount`, as text.
local function within_limits(amount)
  if amount < 0 then
    return '0'
  end
  return format_integer(amount < MAX_SAFE_INTEGER and amount or MAX_SAFE_INTEGER)
end

-- Returns a stored amount plus `change`, as text.
local function add_within_limits(stored, change)
  return within_limits(parse_amount(stored) + change)
end

-- Adds `change` to a tenant's month, in the row `row_field` and in the total of `meter`.
local function add_to_month(tenant, month, meter, row_field, change)
  local key = month_key(tenant, month)
  local total, row = unpack(call('HMGET', key, meter, row_field))
  if not total then
    call('ZADD', month_tenants_key(month), 0, tenant)
    call('ZADD', MONTHS_KEY, month, month)
  end
  local new_total = add_within_limits(total, change)
  local new_row = row == total and new_total or add_within_limits(row, change)
  call('HSET', key, meter, new_total, row_field, new_row)
end

-- Returns the ledger's sequence number through which every change is counted in the months, and whether any
-- later change exists.
local function counted_sequence()
  local sequence, counted = unpack(call('HMGET', STATE_KEY, 'sequence', 'months_sequence'))
  return parse_amount(counted), parse_amount(counted) < parse_amount(sequence)
end

-- Returns by how much a stored amount exceeds its counted part, or nil if the two are the same.
local function uncounted_part(amount, counted)
  -- Comparing the texts first saves parsing nearly all of them.
  if amount ~= counted and parse_amount(amount) ~= parse_amount(counted) then
    return parse_amount(amount) - parse_amount(counted)
  end
end

-- Describes a field of a tenant's totals that holds a flow or its counted part. Returns false for any other.
local function parse_total_field(field)
  local prefix, day, meter = field:match('^(flow:(-?%d+):)%+?(.*)')
  if not prefix then
    return false
  end
  return { day = day, meter = meter, field = prefix .. meter, counted_field = prefix .. COUNTED .. meter }
end

-- The results of `parse_total_field`. Most tenants have the same fields, and parsing them is slow.
local parsed_total_fields = {}

-- Returns the uncounted amounts by day (as text) and then by meter. `totals` is the hash at `totals_key`.
local function uncounted_totals(totals)
  local by_day = {}
  for field in pairs(totals) do
    local flow = parsed_total_fields[field] or parse_total_field(field)
    parsed_total_fields[field] = flow
    local amount = flow and uncounted_part(totals[flow.field], totals[flow.counted_field])
    if amount then
      by_day[flow.day] = by_day[flow.day] or {}
      by_day[flow.day][flow.meter] = amount
    end
  end
  return by_day
end

-- Returns the uncounted amounts by `METER:RESOURCE`. `rows` is the hash at `flows_key`.
local function uncounted_rows(rows)
  local amounts = {}
  for field in pairs(rows) do
    local row_field = field:match('^%+?([^:]*:.*)')
    if row_field then
      amounts[row_field] = uncounted_part(rows[row_field], rows[COUNTED .. row_field])
    end
  end
  return amounts
end

-- Adds the uncounted part of a tenant's day to its month. `meters` is that day's entry in `uncounted_totals`.
local function count_day(tenant, day, meters)
  local month = month_of_day(day)
  local rows_key = flows_key(tenant, day)
  local rows = read_hash(rows_key)
  for row_field, amount in pairs(uncounted_rows(rows)) do
    add_to_month(tenant, month, row_field:match('^[^:]*'), row_field, amount)
    call('HSET', rows_key, COUNTED .. row_field, format_integer(parse_amount(rows[row_field])))
    budget = budget - ROW_COUNTING_COST
  end

  local field_prefix = 'flow:' .. day .. ':'
  for meter in pairs(meters) do
    local total = parse_amount(call('HGET', totals_key(tenant), field_prefix .. meter))
    call('HSET', totals_key(tenant), field_prefix .. COUNTED .. meter, format_integer(total))
  end
end

-- Deletes all of a tenant's months. Returns whether there were any.
local function remove_tenant_months(tenant)
  local existed = false
  for _, month in ipairs(call('ZRANGE', MONTHS_KEY, 0, -1)) do
    call('UNLINK', month_key(tenant, month))
    if call('ZREM', month_tenants_key(month), tenant) == 1 then
      existed = true
    end
  end
  return existed
end
