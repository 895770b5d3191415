-- Applies a batch of postings to the usage ledger. A posting either adds to a flow (an amount used on a
-- day) or reports a stock (an amount held), for one meter of one resource of one tenant.
--
-- A resource is a subdivision of a tenant, and a meter is one flow or stock. A row is the amount of one meter
-- for one resource, and a tenant's totals are the sums of its rows. lib/ledger.lua describes the keys, and
-- defines OVERFLOW, the name under which tenants or resources beyond the limits are metered together.
--
-- The files under "Uses" are prepended to this script, and define every name that it does not. `call` is
-- `redis.call`. `run_once` keeps a resent call from running twice, and reads the first ONCE_ARGS of ARGV.
--
-- Uses:    lib/common.lua, lib/once.lua, lib/ledger.lua, lib/months.lua
-- KEYS[1]: the ledger's key prefix
-- ARGV, after the values that lib/once.lua reads:
--   1    the maximum number of tenants
--   2    the maximum number of resources per tenant
--   3..  six values for each posting: the tenant, the resource, the meter, "1" for a stock or "0" for a
--        flow, the amount, and the time in Unix milliseconds
-- Returns: a flat list with the index, from 0, and the outcome code of each posting that has one. A posting
--   with nothing to report has no code.
local max_tenants = tonumber(ARGV[ONCE_ARGS + 1])
local max_resources = tonumber(ARGV[ONCE_ARGS + 2])
local FIRST_POSTING_ARG = ONCE_ARGS + 3
local ARGS_PER_POSTING = 6

-- The outcome codes, which src/store/redis/ledger.rs turns into a `PostingOutcome`.
-- The posting was metered under OVERFLOW, because of the limit on tenants or on resources.
local OVER_LIMIT = 0
-- The amount was left out, because a total would be too large or the tenant's keys are damaged.
local REFUSED = 1
-- The posting is a flow, and the first posting for its resource. The flush then asks the application to
-- measure that resource's stocks.
local NEW_RESOURCE = 2

-- Decides under which name to meter a tenant or a resource: its own, or OVERFLOW if it is new and the
-- collection at `key` has `limit` names already. Returns the chosen name, and whether that name has yet to be
-- added to the collection.
--
-- `lookup_command` and `count_command` are the Redis commands that suit the collection's type.
local function name_within_limit(key, name, limit, lookup_command, count_command)
  if call(lookup_command, key, name) then
    return name, false
  end
  local has_overflow = call(lookup_command, key, OVERFLOW)
  local count = call(count_command, key)
  if has_overflow then
    -- OVERFLOW does not count towards the limit.
    count = count - 1
  end
  if count < limit then
    return name, true
  end
  return OVERFLOW, not has_overflow
end

-- Stores `time` in a hash field, unless the field already has a time that is at least as late.
local function raise_last_seen(key, field, time)
  local last_seen = tonumber(call('HGET', key, field)) or -INFINITY
  -- Written with `not`, the test also replaces a stored NaN.
  if not (time <= last_seen) then
    call('HSET', key, field, format_integer(time))
  end
end

-- Adds `amount` to two fields of the hash at `key`: a day's flow, and the part of it that is counted in the
-- month. `stored` and `stored_counted` are the fields' present values.
local function add_to_day(key, field, stored, counted_field, stored_counted, amount)
  local sum = add_within_limits(stored, amount)
  local counted_sum = stored_counted == stored and sum or add_within_limits(stored_counted, amount)
  call('HSET', key, field, sum, counted_field, counted_sum)
end

-- The month of each day in the batch. A batch seldom has more than one day.
local month_by_day = {}

-- Adds to a flow, in the resource's row and in the tenant's total, both for the day and for its month.
-- Returns true, or nil if the day's total would be too large.
local function add_to_flow(tenant, row_field, meter, amount, time)
  local day = format_integer(math.floor(time / MILLIS_PER_DAY))
  local total_field = 'flow:' .. day .. ':' .. meter
  local counted_total_field = 'flow:' .. day .. ':' .. COUNTED .. meter
  local key = totals_key(tenant)
  local total, counted_total = unpack(call('HMGET', key, total_field, counted_total_field))
  if parse_amount(total) + amount > MAX_SAFE_INTEGER then
    return nil
  end
  local rows_key = flows_key(tenant, day)
  local row, counted_row = unpack(call('HMGET', rows_key, row_field, COUNTED .. row_field))

  month_by_day[day] = month_by_day[day] or month_of_day(day)
  add_to_month(tenant, month_by_day[day], meter, row_field, amount)
  add_to_day(key, total_field, total, counted_total_field, counted_total, amount)
  add_to_day(rows_key, row_field, row, COUNTED .. row_field, counted_row, amount)
  return true
end

-- Replaces a resource's stock, unless a newer report is stored, and adjusts the tenant's total.
-- Returns whether the amount changed, or nil if the total would be too large.
local function set_stock(tenant, row_field, meter, amount, time)
  -- A stored report is the amount, a space, and the time, as in "512 1700000000000".
  local old_report = call('HGET', stocks_key(tenant), row_field) or ''
  local old_time = tonumber(old_report:match(' (-?%d+)$') or '') or -INFINITY
  if time < old_time then
    return false
  end

  local old_amount = parse_amount(old_report)
  local total_field = 'stock:' .. meter
  local old_total = parse_amount(call('HGET', totals_key(tenant), total_field))
  local total = math.max(old_total - old_amount, 0) + amount
  if total > MAX_SAFE_INTEGER then
    return nil
  end
  call('HSET', totals_key(tenant), total_field, format_integer(total))
  call('HSET', stocks_key(tenant), row_field, format_integer(amount) .. ' ' .. format_integer(time))
  return amount ~= old_amount
end

-- The tenants that the batch has changed, as a list and as a set. The next poll for changes will report them.
local changed_tenants = {}
local is_changed = {}

-- Applies the posting whose values start at ARGV[first_arg]. Returns an outcome code, or nothing.
local function apply_posting(first_arg)
  local posted_tenant = ARGV[first_arg]
  local posted_resource = ARGV[first_arg + 1]
  local meter = ARGV[first_arg + 2]
  local is_stock = ARGV[first_arg + 3] == '1'
  local amount = tonumber(ARGV[first_arg + 4])
  local time = tonumber(ARGV[first_arg + 5])

  local tenant, is_new_tenant = name_within_limit(TENANTS_KEY, posted_tenant, max_tenants, 'ZSCORE', 'ZCARD')
  if is_new_tenant then
    -- Every tenant has the score 0, so that Redis orders the set by name.
    call('ZADD', TENANTS_KEY, 0, tenant)
  end
  local resource, is_new_resource =
    name_within_limit(resources_key(tenant), posted_resource, max_resources, 'HGET', 'HLEN')
  raise_last_seen(totals_key(tenant), 'seen', time)
  -- This also creates the resource if it is new.
  raise_last_seen(resources_key(tenant), resource, time)

  local apply = is_stock and set_stock or add_to_flow
  local has_changed = apply(tenant, meter .. ':' .. resource, meter, amount, time)
  if (has_changed or is_new_resource) and not is_changed[tenant] then
    is_changed[tenant] = true
    changed_tenants[#changed_tenants + 1] = tenant
  end

  if has_changed == nil then
    return REFUSED
  elseif tenant ~= posted_tenant or resource ~= posted_resource then
    return OVER_LIMIT
  elseif is_new_resource and not is_stock then
    return NEW_RESOURCE
  end
end

return run_once(function()
  local reply = {}
  for first_arg = FIRST_POSTING_ARG, #ARGV, ARGS_PER_POSTING do
    -- A damaged key must not make the script fail. Redis would keep the earlier postings without recording
    -- the batch as applied, so they would count again when the client resends it.
    local succeeded, outcome = pcall(apply_posting, first_arg)
    if not succeeded then
      outcome = REFUSED
    end
    if outcome then
      reply[#reply + 1] = (first_arg - FIRST_POSTING_ARG) / ARGS_PER_POSTING
      reply[#reply + 1] = outcome
    end
  end
  -- This must not make the script fail either. If these keys are damaged, every poll fails and says so.
  pcall(mark_changed, changed_tenants)
  return reply
end)
