-- One step of making tenants' totals the sums of their rows.
--
-- The arguments are today, the oldest time that is kept, the day of the first tenant to go on from or
-- nothing, about how many fields to read, and the tenants. The answer is how many tenants are finished,
-- the day to go on from or nothing, and the places of those that had drifted.
local TODAY, OLDEST, budget = tonumber(ARGV[ARGS + 1]), tonumber(ARGV[ARGS + 2]), tonumber(ARGV[ARGS + 4])

local function fields_of(key)
  local list, fields = call('HGETALL', key), {}
  for index = 1, #list, 2 do
    fields[list[index]] = list[index + 1]
  end
  budget = budget - 10 - #list / 2
  return fields
end

-- Puts the sums of `rows` in the fields that start with `start`. `totals` are those that are there,
-- by meter. Says whether any was wrong.
local function correct(tenant, start, totals, rows)
  local sums, has_drifted = {}, false
  for meter in pairs(totals) do
    sums[meter] = 0
  end
  for field, value in pairs(rows) do
    local meter = field:match('^[^:]*')
    sums[meter] = math.min((sums[meter] or 0) + amount(value), MAX_WHOLE)
  end
  for meter, sum in pairs(sums) do
    if (totals[meter] or '0') ~= whole(sum) then
      call('HSET', totals_key(tenant), start .. meter, whole(sum))
      has_drifted = true
    end
  end
  return has_drifted
end

-- Forgets the resources that are idle and hold no stock, and says whether there were any.
local function prune(tenant, stocks)
  local holding, idle = {}, {}
  for field, report in pairs(stocks) do
    local resource = field:match(':(.*)') or ''
    holding[resource] = holding[resource] or amount(report) > 0
  end
  for resource, seen in pairs(fields_of(resources_key(tenant))) do
    if not holding[resource] and (tonumber(seen) or OLDEST) < OLDEST then
      idle[resource] = call('HDEL', resources_key(tenant), resource)
    end
  end
  for field in pairs(stocks) do
    if idle[field:match(':(.*)') or ''] then
      call('HDEL', stocks_key(tenant), field)
    end
  end
  return next(idle) ~= nil
end

-- Gives whether the tenant had drifted, and the day to go on from if the budget runs out.
local function audit(tenant, from_day)
  local fields, stocks, flows, days = fields_of(totals_key(tenant)), {}, { [TODAY] = {} }, { TODAY }
  for field, value in pairs(fields) do
    local day, meter = field:match('^flow:(-?%d+):(.*)')
    day = day and tonumber(day)
    if day and day < math.floor(OLDEST / DAY) then
      call('HDEL', totals_key(tenant), field)
      call('UNLINK', flows_key(tenant, whole(day)))
    elseif day then
      if not flows[day] then
        flows[day], days[#days + 1] = {}, day
      end
      flows[day][meter] = value
    elseif field:sub(1, 6) == 'stock:' then
      stocks[field:sub(7)] = value
    end
  end

  local has_drifted, has_shrunk, next_day = false, false, nil
  if not from_day then
    local rows = fields_of(stocks_key(tenant))
    has_drifted, has_shrunk = correct(tenant, 'stock:', stocks, rows), prune(tenant, rows)
    if (tonumber(fields.seen) or OLDEST) < OLDEST and call('EXISTS', resources_key(tenant)) == 0 then
      forget(tenant, call('HKEYS', totals_key(tenant)))
      return has_drifted
    end
  end
  table.sort(days)
  for _, day in ipairs(days) do
    -- The day that a step goes on from is always done, so that every step gets further.
    if budget <= 0 and day > (from_day or -HUGE) then
      next_day = whole(day)
      break
    elseif day >= (from_day or day) then
      local rows = fields_of(flows_key(tenant, whole(day)))
      has_drifted = correct(tenant, 'flow:' .. whole(day) .. ':', flows[day], rows) or has_drifted
    end
  end
  if has_drifted or has_shrunk then
    note_change(tenant)
  end
  return has_drifted, next_day
end

return once(function()
  local from_day, corrected = tonumber(ARGV[ARGS + 3]), {}
  for place = 0, #ARGV - ARGS - 5 do
    local tenant = ARGV[ARGS + 5 + place]
    if budget <= 0 then
      return { place, '', corrected }
    elseif call('ZSCORE', NAMES, tenant) then
      local has_drifted, next_day = audit(tenant, place == 0 and from_day or nil)
      corrected[#corrected + 1] = has_drifted and place or nil
      if next_day then
        return { place, next_day, corrected }
      end
    end
  end
  return { #ARGV - ARGS - 4, '', corrected }
end)
