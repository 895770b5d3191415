-- The level rules, L1 to L12. memory/levels.rs must give the same bits.
--
-- An operation is its window, resolution, value and hold_for, and a byte each for its mode and
-- `integer`. hold_for is infinite if there is none.
local SIZE, SET, HOLD = 34, 0, 2

local watermark, levels, earliest_start
-- No cell that a dropped series left behind is after this window.
local leftovers
-- Windows that are in the index only for this script's sake so far.
local added = {}
-- The live window after, and before, each that has been asked about. `false` if there is none.
local later, earlier = {}, {}

local function window_after(window)
  if later[window] == nil then
    local found = call('ZRANGE', WINDOWS, '(' .. whole(window), '+inf', 'BYSCORE', 'LIMIT', 0, 1)
    later[window] = tonumber(found[1]) or false
  end
  return later[window]
end

local function window_before(window)
  if earlier[window] == nil then
    local found = call('ZRANGE', WINDOWS, '(' .. whole(window), '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, 1)
    earlier[window] = tonumber(found[1]) or false
  end
  return earlier[window]
end

local function put_level(window, key, origin, value)
  local draft = windows[window]
  if not draft.is_listed then
    draft.is_listed = true
    if call('ZADD', WINDOWS, whole(window), whole(window)) == 1 then
      added[#added + 1], later, earlier = whole(window), {}, {}
    end
  end
  put(draft, key, pack('<Bd', origin, value + 0))
end

-- The origin and value of a level cell. `false` if the cell is of another kind.
local function level_at(window, key)
  local cell = get(windows[window], key)
  if cell then
    local kind, value = unpack_from('<Bd', cell)
    return kind ~= TOTAL and kind ~= FOLD and kind, value
  end
end

-- The series' first cell after `window`, up to `last`: its window, origin and value.
local function cell_after(key, window, last)
  while window < last do
    window = window_after(window)
    if not window or window > last then
      return
    end
    local origin, value = level_at(window, key)
    if origin then
      return window, origin, value
    end
  end
end

-- The window and value of the series' last cell before `window` and after `pointer`.
local function cell_before(key, window, pointer, newest, writes_only)
  window = math.min(window, newest + 1)
  while window > pointer + 1 do
    window = window_before(window)
    if not window or window <= pointer then
      return
    end
    local origin, value = level_at(window, key)
    if origin and not (writes_only and origin == CARRIED) then
      return window, value
    end
  end
end

local function prior(key, window, pointer, newest, carried)
  local _, value = cell_before(key, window, pointer, newest)
  return value or carried
end

local function hold(key, window, named)
  local series = levels.known[key]
  if not series then
    return
  end
  local is_claimed, origin, here = watermark and window < watermark
  if not is_claimed then
    origin, here = level_at(window, key)
  end
  if origin == false then
    return WRONG_KIND
  end
  local value, written_at, pointer, carried, carried_from, newest = unpack_from(SERIES, series)
  local fill
  if is_claimed then
    if window > pointer then
      pointer, carried = window, named
      carried_from = math.max(carried_from, math.min(written_at, window))
    end
  elseif window < pointer then
    fill = not origin and named
  else
    fill = not origin and prior(key, window, pointer, newest, carried)
    if origin and origin ~= CARRIED then
      carried_from = window
    else
      carried_from = cell_before(key, window, pointer, newest, true) or carried_from
    end
    pointer, carried = window, fill or here
  end
  if fault(fill or carried) then
    return NOT_FINITE
  elseif fill then
    put_level(window, key, CARRIED, fill)
    newest = math.max(newest, window)
  end
  put(levels, key, pack(SERIES, value, written_at, pointer, carried + 0, carried_from, newest))
end

local function write(key, window, aimed, is_set, given, hold_for, integer)
  local found, here = level_at(window, key)
  if found == false then
    return WRONG_KIND
  elseif window ~= aimed and found == WRITTEN and is_set then
    return
  end
  local origin = (window == aimed or found == WRITTEN) and WRITTEN or MOVED
  local series = levels.known[key]
  local value, written_at, pointer, carried, carried_from, newest = given, window, window, given, window, leftovers
  if series then
    value, written_at, pointer, carried, carried_from, newest = unpack_from(SERIES, series)
  end

  local own = given
  if found and not is_set then
    own = here + given
  elseif series and not is_set and window >= pointer then
    local last_write = hold_for < HUGE and cell_before(key, window, pointer, newest, true) or carried_from
    if last_write + hold_for >= window then
      own = prior(key, window, pointer, newest, carried) + given
    end
  end
  local refusal, changes, next_write = fault(own, integer)
  local at, its_origin, its_value = cell_after(key, window, newest)
  local is_alone = not found and (not at or at >= pointer)
  while at and not refusal do
    if is_set and its_origin ~= CARRIED then
      next_write = at
      break
    end
    its_value = is_set and given or its_value + given
    refusal, changes = fault(its_value, integer), { at, its_origin, its_value, changes }
    at, its_origin, its_value = cell_after(key, at, newest)
  end

  local starts = not series or window < pointer and is_alone
  if series then
    if not is_set then
      value = (written_at + hold_for < window and 0 or value) + given
    elseif not next_write then
      value = given
    end
    if starts then
      pointer, carried_from, carried = window, window, own
    elseif window <= pointer then
      carried_from = math.max(carried_from, window)
      if not is_set then
        carried = carried + given
      elseif not next_write or next_write > pointer then
        carried = given
      end
    end
  end
  refusal = refusal or fault(value, integer) or fault(carried)
  if refusal then
    return refusal
  end

  put_level(window, key, origin, own)
  while changes do
    put_level(changes[1], key, changes[2], changes[3])
    changes = changes[4]
  end
  written_at, newest = math.max(written_at, window), math.max(newest, window)
  put(levels, key, pack(SERIES, value + 0, written_at, pointer, carried + 0, carried_from, newest))
  if starts then
    earliest_start = math.min(earliest_start or window, window)
  end
end

return once(function()
  watermark, leftovers = state_number('watermark'), state_number('leftovers') or -HUGE
  levels = draft_of(LEVELS)
  fetch(levels, { unpack(ARGV, FIRST_KEY) })
  local landed, only_sets = {}, true
  fetch_cells(function(index)
    local aimed, resolution, _, _, mode = unpack_from('<ddddB', NUMBERS, (index - 1) * SIZE + 1)
    landed[index] = mode == HOLD and aimed or landing(watermark, aimed, resolution)
    only_sets = only_sets and mode == SET
    return landed[index]
  end)
  -- An add to an empty window most often starts from the one before, and one read serves them all.
  if not only_sets then
    fetch_cells(function(index)
      local window, key = landed[index], ARGV[FIRST_KEY + index - 1]
      local series, before = levels.known[key], window_before(window)
      return series and not windows[window].known[key] and before and before > unpack_from('<d', series, 17) and before
    end)
  end

  local answer, is_saved = apply_all(function(index, key)
    local aimed, _, value, hold_for, mode, integer = unpack_from('<ddddBB', NUMBERS, (index - 1) * SIZE + 1)
    if mode == HOLD then
      return hold(key, aimed, value)
    end
    return write(key, landed[index], aimed, mode == SET, value, hold_for, integer == 1)
  end)

  if is_saved then
    save(levels)
    if earliest_start then
      -- A later start at an earlier window says all that the others did.
      call('ZREMRANGEBYSCORE', STARTS, whole(earliest_start), '+inf')
      call('ZADD', STARTS, whole(earliest_start), whole(call('HINCRBY', STATE, 'levels_version', 1)))
    end
  elseif #added > 0 then
    call('ZREM', WINDOWS, unpack(added))
  end
  return answer
end)
