-- The arguments are the limits on tenants and on resources, and then for each posting its tenant,
-- resource, meter, whether that is a stock, amount and time. The answer lists places and remarks.
local OVER_LIMIT, REFUSED, NEW_RESOURCE = 0, 1, 2

-- The name under which `name` is metered in the collection at `key`, and whether it is new there.
local function admit(key, name, limit, find, count)
  if call(find, key, name) then
    return name, false
  end
  local has_overflow = call(find, key, OVERFLOW)
  if call(count, key) - (has_overflow and 1 or 0) < limit then
    return name, true
  end
  return OVERFLOW, not has_overflow
end

local function note_seen(key, field, time)
  if not (time <= (tonumber(call('HGET', key, field)) or -HUGE)) then
    call('HSET', key, field, whole(time))
  end
end

-- These say whether a figure has changed, or give nil if one would be too large.

local function add_flow(tenant, row, meter, gain, time)
  local day = whole(math.floor(time / DAY))
  local field, rows = 'flow:' .. day .. ':' .. meter, flows_key(tenant, day)
  local total = amount(call('HGET', totals_key(tenant), field)) + gain
  if total <= MAX_WHOLE then
    call('HSET', totals_key(tenant), field, whole(total))
    call('HSET', rows, row, whole(amount(call('HGET', rows, row)) + gain))
    return true
  end
end

local function set_stock(tenant, row, meter, level, time)
  local report = call('HGET', stocks_key(tenant), row) or ''
  if time < (tonumber(report:match(' (-?%d+)$') or '') or -HUGE) then
    return false
  end
  local before = amount(report)
  local total = math.max(amount(call('HGET', totals_key(tenant), 'stock:' .. meter)) - before, 0) + level
  if total <= MAX_WHOLE then
    call('HSET', totals_key(tenant), 'stock:' .. meter, whole(total))
    call('HSET', stocks_key(tenant), row, whole(level) .. ' ' .. whole(time))
    return level ~= before
  end
end

-- Applies the posting whose arguments start at `at`, and gives any remark.
local function post(at)
  local meter, is_stock, time = ARGV[at + 2], ARGV[at + 3] == '1', tonumber(ARGV[at + 5])
  local tenant, is_new_tenant = admit(NAMES, ARGV[at], tonumber(ARGV[ARGS + 1]), 'ZSCORE', 'ZCARD')
  if is_new_tenant then
    call('ZADD', NAMES, 0, tenant)
  end
  local resource, is_new = admit(resources_key(tenant), ARGV[at + 1], tonumber(ARGV[ARGS + 2]), 'HGET', 'HLEN')
  note_seen(totals_key(tenant), 'seen', time)
  note_seen(resources_key(tenant), resource, time)
  local apply = is_stock and set_stock or add_flow
  local applied = apply(tenant, meter .. ':' .. resource, meter, tonumber(ARGV[at + 4]), time)
  if applied or is_new then
    note_change(tenant)
  end
  return applied == nil and REFUSED
    or (tenant ~= ARGV[at] or resource ~= ARGV[at + 1]) and OVER_LIMIT
    or is_new and not is_stock and NEW_RESOURCE
end

return once(function()
  local answer = {}
  for at = ARGS + 3, #ARGV, 6 do
    -- An error would keep the postings before it, and have them all sent again.
    local has_run, remark = pcall(post, at)
    if remark then
      answer[#answer + 1], answer[#answer + 2] = (at - ARGS - 3) / 6, has_run and remark or REFUSED
    end
  end
  return answer
end)
