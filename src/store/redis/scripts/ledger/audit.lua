-- Does one step of auditing tenants in the usage ledger. Redis serves no other client while a script runs, so
-- a step stops when its budget is spent. The client repeats the call until every tenant is finished.
--
-- A resource is a subdivision of a tenant, and a meter is one flow or stock. A row is the amount of one meter
-- for one resource. A stock's row is called a report, and has a time after the amount. lib/ledger.lua
-- describes the keys.
--
-- The audit recomputes a tenant's totals from its resources' rows, and corrects any total that differs.
-- Such a tenant is said to have drifted. The audit also deletes what has expired: old days, idle resources
-- that hold no stock, and idle tenants that have no resources left. It deletes no day that has not been
-- added to its month, and it leaves a deleted tenant's months.
--
-- The files under "Uses" are prepended to this script. lib/common.lua defines `call`, which is `redis.call`,
-- and builds the key names from KEYS[1]. `run_once`, from lib/once.lua, keeps a call that is sent twice from
-- taking effect twice.
--
-- Uses:    lib/common.lua, lib/once.lua, lib/ledger.lua, lib/months.lua
-- KEYS[1]: the ledger's key prefix
-- ARGV, after the values that lib/once.lua reads:
--   1    today, in days since 1970-01-01
--   2    the oldest time to keep, in Unix milliseconds. Earlier days are old, and a resource or tenant
--        whose latest activity is earlier is idle.
--   3    the day at which to resume the first tenant, or empty to audit that tenant from the start
--   4    the budget: about how many hash fields this step may read
--   5..  the tenants
-- Returns: a list of three items:
--   1  how many of the tenants are finished
--   2  the day at which to resume the next tenant, or empty
--   3  a list of the indexes, from 0, of the tenants that had drifted
local today = tonumber(ARGV[ONCE_ARGS + 1])
local keep_from = tonumber(ARGV[ONCE_ARGS + 2])
local first_tenant_resume_day = tonumber(ARGV[ONCE_ARGS + 3])
budget = tonumber(ARGV[ONCE_ARGS + 4])
local FIRST_TENANT_ARG = ONCE_ARGS + 5

-- Looking whether a key exists costs this much of the budget.
local LOOKUP_COST = 0.25

-- The oldest day to keep, in days since 1970-01-01.
local first_kept_day = math.floor(keep_from / MILLIS_PER_DAY)
-- How many days back to look for rows that have no totals, however long days are kept.
local MAX_DAYS_SEARCHED = 400

-- Makes one group of a tenant's totals equal to the sums of its rows. Returns whether any total was wrong.
--
-- `stored_totals` maps each meter to its total, which is stored at `key` in the field `field_prefix ..
-- meter`. `rows` maps `METER:RESOURCE` to a value that starts with an amount.
local function correct_totals(key, field_prefix, stored_totals, rows)
  local sums = {}
  for meter in pairs(stored_totals) do
    sums[meter] = 0
  end
  for field, value in pairs(rows) do
    local meter = field:match('^[^:]*')
    sums[meter] = math.min((sums[meter] or 0) + parse_amount(value), MAX_SAFE_INTEGER)
  end

  local has_drifted = false
  for meter, sum in pairs(sums) do
    if (stored_totals[meter] or '0') ~= format_integer(sum) then
      call('HSET', key, field_prefix .. meter, format_integer(sum))
      has_drifted = true
    end
  end
  return has_drifted
end

-- Makes a tenant's totals equal to the sums of its rows, in this month and the last, which are the months
-- that quotas and invoices read. Returns whether any total was wrong.
local function correct_month_totals(tenant)
  local this_month = tonumber(month_of_day(today))
  local has_drifted = false
  for month = this_month - 1, this_month do
    local key = month_key(tenant, format_integer(month))
    local stored_totals = {}
    local rows = {}
    for field, value in pairs(read_hash(key)) do
      local group = field:find(':', 1, true) and rows or stored_totals
      group[field] = value
    end
    if correct_totals(key, '', stored_totals, rows) then
      has_drifted = true
    end
  end
  return has_drifted
end

-- Adds to a tenant's months whatever they lack of its days. `totals` is the hash at `totals_key(tenant)`.
-- Returns whether they lacked anything, which is rare, because update_months.lua has just run.
local function count_days(tenant, totals)
  local uncounted = uncounted_totals(totals)
  for day, meters in pairs(uncounted) do
    count_day(tenant, day, meters)
  end
  return next(uncounted) ~= nil
end

-- Deletes a tenant's resources that are idle and hold no stock. Returns whether there were any.
-- `stock_rows` maps `METER:RESOURCE` to the newest report.
local function remove_idle_resources(tenant, stock_rows)
  local holds_stock = {}
  for field, report in pairs(stock_rows) do
    local resource = field:match(':(.*)') or ''
    holds_stock[resource] = holds_stock[resource] or parse_amount(report) > 0
  end

  local removed = {}
  for resource, last_seen in pairs(read_hash(resources_key(tenant))) do
    -- A time that does not parse counts as recent, so that damage never causes a deletion.
    if not holds_stock[resource] and (tonumber(last_seen) or keep_from) < keep_from then
      call('HDEL', resources_key(tenant), resource)
      removed[resource] = true
    end
  end

  for field in pairs(stock_rows) do
    local resource = field:match(':(.*)') or ''
    if removed[resource] then
      call('HDEL', stocks_key(tenant), field)
    end
  end
  return next(removed) ~= nil
end

-- Lists the past days on which a tenant has rows of flows, but no totals. `flows` has the totals by day.
local function days_without_totals(tenant, flows)
  local candidate_days = {}
  local candidate_keys = {}
  for day = math.max(first_kept_day, today - MAX_DAYS_SEARCHED), today - 1 do
    if not flows[day] then
      candidate_days[#candidate_days + 1] = day
      candidate_keys[#candidate_keys + 1] = flows_key(tenant, format_integer(day))
    end
  end
  budget = budget - LOOKUP_COST * #candidate_keys

  local days = {}
  -- A healthy ledger has no such day, which one call can show.
  if #candidate_keys > 0 and call('EXISTS', unpack(candidate_keys)) > 0 then
    for index, key in ipairs(candidate_keys) do
      if call('EXISTS', key) == 1 then
        days[#days + 1] = candidate_days[index]
      end
    end
  end
  return days
end

-- Sorts the `fields` of a tenant's totals, and deletes the flows of expired days on the way. Returns a table
-- with:
--   last_seen  the time of the tenant's latest activity, or nil if it is unknown
--   stocks     the total of each stock, by meter
--   flows      the total of each flow, by day and then by meter
--   days       the days in `flows`, oldest first. They include today and every day that has rows, so that
--              rows are audited even if their totals are missing.
local function sort_totals_and_expire_days(tenant, fields)
  local stocks = {}
  local flows = { [today] = {} }
  local days = { today }
  for field, value in pairs(fields) do
    local day_text, meter = field:match('^flow:(-?%d+):(.*)')
    if day_text then
      local day = tonumber(day_text)
      if day < first_kept_day then
        call('HDEL', totals_key(tenant), field)
        call('UNLINK', flows_key(tenant, format_integer(day)))
      else
        if not flows[day] then
          flows[day] = {}
          days[#days + 1] = day
        end
        flows[day][meter] = value
      end
    elseif field:sub(1, 6) == 'stock:' then
      stocks[field:sub(7)] = value
    end
  end
  for _, day in ipairs(days_without_totals(tenant, flows)) do
    flows[day] = {}
    days[#days + 1] = day
  end
  table.sort(days)
  return { last_seen = tonumber(fields.seen), stocks = stocks, flows = flows, days = days }
end

-- Audits one tenant: first its stocks, months and resources, and then its flows day by day. With a
-- `resume_day`, an earlier step has done everything before that day.
--
-- Returns whether the tenant had drifted, and the day at which to resume if the budget ran out.
local function audit_tenant(tenant, resume_day)
  local fields = read_hash(totals_key(tenant))
  local has_changed_months = count_days(tenant, fields)
  if has_changed_months then
    fields = read_hash(totals_key(tenant))
  end
  local totals = sort_totals_and_expire_days(tenant, fields)
  local has_drifted = false
  local has_lost_resources = false

  if not resume_day then
    local stock_rows = read_hash(stocks_key(tenant))
    has_drifted = correct_totals(totals_key(tenant), 'stock:', totals.stocks, stock_rows)
    if correct_month_totals(tenant) then
      has_drifted = true
    end
    has_lost_resources = remove_idle_resources(tenant, stock_rows)
    local is_idle = totals.last_seen and totals.last_seen < keep_from
    if is_idle and call('EXISTS', resources_key(tenant)) == 0 then
      remove_tenant(tenant, call('HKEYS', totals_key(tenant)))
      return has_drifted
    end
  end

  local next_resume_day = nil
  local first_day = resume_day or -INFINITY
  for _, day in ipairs(totals.days) do
    -- The day at which a step resumes is audited whatever the budget, so that every step makes progress.
    if budget <= 0 and day > first_day then
      next_resume_day = format_integer(day)
      break
    elseif day >= first_day then
      local day_text = format_integer(day)
      local flow_rows = read_hash(flows_key(tenant, day_text))
      if correct_totals(totals_key(tenant), 'flow:' .. day_text .. ':', totals.flows[day], flow_rows) then
        has_drifted = true
      end
    end
  end

  if has_drifted then
    -- A total that has just been restored may be of a day that the months lack.
    count_days(tenant, read_hash(totals_key(tenant)))
  end
  -- Clients that poll the ledger for changes must be given this tenant again.
  if has_drifted or has_lost_resources or has_changed_months then
    mark_changed({ tenant })
  end
  return has_drifted, next_resume_day
end

return run_once(function()
  local tenant_count = #ARGV - FIRST_TENANT_ARG + 1
  local drifted_indexes = {}
  local resume_day = first_tenant_resume_day
  for index = 0, tenant_count - 1 do
    if budget <= 0 then
      return { index, '', drifted_indexes }
    end
    local tenant = ARGV[FIRST_TENANT_ARG + index]
    local tenant_exists = call('ZSCORE', TENANTS_KEY, tenant)
    if tenant_exists then
      local has_drifted, next_resume_day = audit_tenant(tenant, resume_day)
      if has_drifted then
        drifted_indexes[#drifted_indexes + 1] = index
      end
      if next_resume_day then
        return { index, next_resume_day, drifted_indexes }
      end
    end
    resume_day = nil
  end
  return { tenant_count, '', drifted_indexes }
end)
