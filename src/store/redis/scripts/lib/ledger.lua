-- Key names and helpers for the scripts of the usage ledger, in ledger/. A script includes this file
-- after lib/common.lua, which defines MAX_SAFE_INTEGER, `format_integer`, `call` (which is `redis.call`),
-- PREFIX (which is KEYS[1]) and STATE_KEY (a hash of single values, such as the ledger's sequence number).
--
-- The ledger records what each tenant has used, broken down by resource (a subdivision of a tenant) and by
-- meter. A meter is a flow, which adds up over a UTC day, or a stock, whose newest report replaces the one
-- before. Each tenant also has totals, which are kept equal to the sums over its resources.
--
-- Numbers are stored as decimal text, times are Unix milliseconds, and days count from 1970-01-01.
-- src/store/memory/ledger.rs implements the same ledger, and the two must give the same answers.

-- A sorted set of the tenants' names. Every score is 0, so the set is in byte order.
local TENANTS_KEY = PREFIX .. 'tenants'
-- A sorted set of the tenants' names, scored by the sequence number of each tenant's last change.
local CHANGED_KEY = PREFIX .. 'changed'
-- A hash from the name of each instance (host) to the time through which it has flushed its usage.
local INSTANCES_KEY = PREFIX .. 'instances'

-- The name under which tenants or resources beyond the configured limits are metered together.
local OVERFLOW = '_overflow'
local MILLIS_PER_DAY = 86400000

-- Names a hash with the fields `stock:METER` and `flow:DAY:METER`, and `seen` for the latest activity.
local function totals_key(tenant)
  return PREFIX .. 'totals:' .. tenant
end

-- Names a hash from each of the tenant's resources to the time of its latest activity.
local function resources_key(tenant)
  return PREFIX .. 'resources:' .. tenant
end

-- Names a hash from `METER:RESOURCE` to the newest report: the amount, a space, and the report's time.
local function stocks_key(tenant)
  return PREFIX .. 'stocks:' .. tenant
end

-- Names a hash from `METER:RESOURCE` to the amount used on one day.
local function flows_key(tenant, day)
  return PREFIX .. 'flows:' .. day .. ':' .. tenant
end

-- Returns the amount at the start of a stored value. A missing value reads as 0, and so does anything
-- invalid that an edit by hand may have left.
local function parse_amount(value)
  if not value then
    return 0
  end
  -- The pattern matches leading digits that are followed by a space or by the end of the text.
  local number = tonumber(value:match('^%d+%f[ %z]') or '')
  if number and number <= MAX_SAFE_INTEGER then
    return number
  end
  return 0
end

-- How much more work the script may do before it leaves the rest to the next call, in hash fields read. Redis
-- serves no other client while a script runs, so a script whose work has no other limit sets this.
local budget = INFINITY
-- Reading a hash costs this much of the budget, plus 1 for each of its fields.
local HASH_COST = 10

-- Reads a whole hash into a table, and charges the budget for it.
local function read_hash(key)
  local fields_and_values = call('HGETALL', key)
  local hash = {}
  for index = 1, #fields_and_values, 2 do
    hash[fields_and_values[index]] = fields_and_values[index + 1]
  end
  budget = budget - HASH_COST - #fields_and_values / 2
  return hash
end

-- Splits ARGV, from the index `first` on, into lists. In ARGV, each list starts with its length.
local function argument_lists(first)
  local lists = {}
  while first <= #ARGV do
    local list = {}
    for index = 1, tonumber(ARGV[first]) do
      list[index] = ARGV[first + index]
    end
    lists[#lists + 1] = list
    first = first + #list + 1
  end
  return lists
end

-- Gives each of `tenants` the ledger's next sequence number, so that a poll for changes reports them.
local function mark_changed(tenants)
  local previous, counted = unpack(call('HMGET', STATE_KEY, 'sequence', 'months_sequence'))
  previous = parse_amount(previous)
  for index, tenant in ipairs(tenants) do
    call('ZADD', CHANGED_KEY, format_integer(previous + index), tenant)
  end

  local sequence = format_integer(previous + #tenants)
  call('HSET', STATE_KEY, 'sequence', sequence)
  -- Every change through `months_sequence` is in the months. Only the first release makes changes that are
  -- not, so without it that number keeps up, and update_months.lua has nothing to do.
  if parse_amount(counted) == previous then
    call('HSET', STATE_KEY, 'months_sequence', sequence)
  end
end

-- Deletes a tenant, except for its months. Returns 1 if the tenant existed, and otherwise 0.
--
-- `total_fields` lists the field names of the hash at `totals_key(tenant)`. Its `flow:DAY:METER` fields show
-- which days' flows there are to delete.
local function remove_tenant(tenant, total_fields)
  for _, field in ipairs(total_fields) do
    local day = field:match('^flow:(-?%d+):')
    if day then
      call('UNLINK', flows_key(tenant, day))
    end
  end
  call('UNLINK', totals_key(tenant), resources_key(tenant), stocks_key(tenant))
  call('ZREM', CHANGED_KEY, tenant)
  return call('ZREM', TENANTS_KEY, tenant)
end
