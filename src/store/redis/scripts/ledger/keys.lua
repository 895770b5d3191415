-- Starts every script of the ledger. docs/redis.md has the layout of the keys, and memory/ledger.rs
-- must give the same answers.
local NAMES, CHANGED, INSTANCES = PREFIX .. 'tenants', PREFIX .. 'changed', PREFIX .. 'instances'
local OVERFLOW, DAY = '_overflow', 86400000

local function totals_key(tenant)
  return PREFIX .. 'totals:' .. tenant
end

local function resources_key(tenant)
  return PREFIX .. 'resources:' .. tenant
end

local function stocks_key(tenant)
  return PREFIX .. 'stocks:' .. tenant
end

local function flows_key(tenant, day)
  return PREFIX .. 'flows:' .. day .. ':' .. tenant
end

-- The number that a value starts with. Whatever else an edit by hand has left reads as 0.
local function amount(value)
  local number = value and tonumber(value:match('^%d+%f[ %z]') or '')
  return number and number <= MAX_WHOLE and number or 0
end

local function note_change(tenant)
  local sequence = whole(amount(call('HGET', STATE, 'sequence')) + 1)
  call('HSET', STATE, 'sequence', sequence)
  call('ZADD', CHANGED, sequence, tenant)
end

-- `fields` are those of the tenant's totals, which name the days that it has flows in.
local function forget(tenant, fields)
  for _, field in ipairs(fields) do
    local day = field:match('^flow:(-?%d+):')
    if day then
      call('UNLINK', flows_key(tenant, day))
    end
  end
  call('UNLINK', totals_key(tenant), resources_key(tenant), stocks_key(tenant))
  call('ZREM', CHANGED, tenant)
  return call('ZREM', NAMES, tenant)
end
