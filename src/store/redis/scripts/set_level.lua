-- Applies set, add and hold operations to the levels of one metric.
--
-- The files under "Uses" are prepended to this script. lib/common.lua defines `call`, which is `redis.call`,
-- and builds the key names from KEYS[1]. `run_once`, from lib/once.lua, keeps a call that is sent twice from
-- taking effect twice. lib/cells.lua has the refusal codes and `check_number`, and lib/draft.lua has the
-- drafts and the loop over the operations.
--
-- Uses:    lib/common.lua, lib/once.lua, lib/cells.lua, lib/draft.lua
-- KEYS[1]: the metric's key prefix
-- ARGV, after the values that lib/once.lua reads:
--   1    "1" to skip refused operations, or "0" to apply nothing if one is refused
--   2    the operations, packed end to end. Each is four little-endian f64s (window, resolution, value and
--        hold_for), a byte for the mode (0 set, 1 add, 2 hold), and a byte that is 1 if the results must be
--        integers. hold_for is how long the level lasts without a write, or infinity.
--   3..  the series key of each operation
-- Returns: a flat list with the index, from 0, and the refusal code of each refused operation
--
-- A level is a gauge: a value that lasts until it is changed. Hosts write to it with set and add. A gauge is
-- shipped in every window, even one that had no write. So before a shipper (the thread that ships) claims a
-- window, which takes the window out of the store, it sends a hold. The hold copies the level into that
-- window if the window had no write.
--
-- Writes can arrive late, so a write may have to correct later windows. If holds have copied a 5 into windows
-- 20 and 30, and a set to 7 then arrives for window 10, both copies become 7.
--
-- A cell is what one series holds in one window. The watermark is the time below which claims have closed
-- the windows to writes. A draft (see lib/draft.lua) collects changes to a hash until all have been checked.
--
-- A level's cell is WRITTEN if a write was aimed at its window, MOVED if a write was aimed at a closed
-- window and landed in this one instead, and CARRIED if a hold filled it. That is the cell's origin. WRITTEN
-- and MOVED cells are called write cells.
--
-- Besides its cells, each series stores:
--   value         the level now
--   written_at    the window of the newest set or add
--   held_through  the newest window that holds have reached, or at first the window of the first write
--   carried       the level in the window `held_through`
--   carried_from  the window of the newest write at or before `held_through`
--   newest_cell   a window after which the series has no cell, so that searches can stop there
--
-- src/store/memory/levels.rs has the same logic, and the two must give bit-identical results. The functions
-- here are longer than those, because a Lua helper function would cost a call for every operation.
local OPERATION_SIZE = 4 * 8 + 2
local MODE_SET = 0
local MODE_HOLD = 2
-- The byte at which `held_through` starts in a packed series, counted from 1. Two f64s come before it.
local HELD_THROUGH_POSITION = 17

-- These three are loaded at the bottom of this file, before the first operation is applied.
-- Windows below the watermark are closed to writes. It is nil until a claim has set one.
local watermark
-- The draft of the hash of series.
local levels_draft
-- drop_levels.lua deletes series but leaves their cells, so a series that seems new may have cells already.
-- This is the newest window that can have such a cell. It is the first `newest_cell` of a new series.
local newest_leftover

-- The earliest window at which this call has started a series or moved a `held_through` back, if any.
local earliest_start = nil
-- The windows that this call has added to WINDOWS_KEY, the sorted set of unclaimed windows. They are removed
-- again if the drafts are not saved.
local added_windows = {}
-- The cached results of `next_window` and `previous_window`.
local next_window_cache = {}
local previous_window_cache = {}

-- Returns the first unclaimed window after `window`, or false if there is none.
local function next_window(window)
  if next_window_cache[window] == nil then
    local after = '(' .. format_integer(window)
    local found = call('ZRANGE', WINDOWS_KEY, after, '+inf', 'BYSCORE', 'LIMIT', 0, 1)
    next_window_cache[window] = tonumber(found[1]) or false
  end
  return next_window_cache[window]
end

-- Returns the last unclaimed window before `window`, or false if there is none.
local function previous_window(window)
  if previous_window_cache[window] == nil then
    local before = '(' .. format_integer(window)
    local found = call('ZRANGE', WINDOWS_KEY, before, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, 1)
    previous_window_cache[window] = tonumber(found[1]) or false
  end
  return previous_window_cache[window]
end

-- Puts a level cell in a window's draft.
local function put_level_cell(window, key, origin, value)
  local draft = window_drafts[window]
  -- The window goes into WINDOWS_KEY at once, so that the searches of later operations find it.
  if not draft.is_indexed then
    draft.is_indexed = true
    local is_new_window = call('ZADD', WINDOWS_KEY, format_integer(window), format_integer(window)) == 1
    if is_new_window then
      added_windows[#added_windows + 1] = format_integer(window)
      next_window_cache = {}
      previous_window_cache = {}
    end
  end
  -- Adding 0, here and below, turns -0 into 0.
  draft_set(draft, key, pack_bytes('<Bd', origin, value + 0))
end

-- Returns the origin (WRITTEN, MOVED or CARRIED) and the value of a series' cell in one window.
-- The origin is nil if there is no cell, and false if the cell is a counter's total or a summary of
-- observations (FOLD).
local function level_cell_at(window, key)
  local cell = draft_get(window_drafts[window], key)
  if cell then
    local kind, value = unpack_bytes('<Bd', cell)
    if kind == TOTAL or kind == FOLD then
      return false
    end
    return kind, value
  end
end

-- Returns the window, origin and value of a series' first level cell after `window`, or nothing.
local function next_cell(key, window, newest_cell)
  while window < newest_cell do
    window = next_window(window)
    if not window or window > newest_cell then
      return
    end
    local origin, value = level_cell_at(window, key)
    if origin then
      return window, origin, value
    end
  end
end

-- Returns the window and value of a series' newest level cell between `held_through` and `window`, both
-- exclusive, or nothing. Cells whose origin is `skipped_origin`, which is optional, are passed over.
local function previous_cell(key, window, held_through, newest_cell, skipped_origin)
  window = math.min(window, newest_cell + 1)
  while window > held_through + 1 do
    window = previous_window(window)
    if not window or window <= held_through then
      return
    end
    local origin, value = level_cell_at(window, key)
    if origin and origin ~= skipped_origin then
      return window, value
    end
  end
end

-- Returns a series' level just before `window`, which must not be before `held_through`.
local function level_before(key, window, held_through, newest_cell, carried)
  local _, value = previous_cell(key, window, held_through, newest_cell)
  return value or carried
end

-- Carries a series into `window`. Returns a refusal code, or nothing on success.
--
-- `shipper_value` is the level that the shipper read for the window. A write may have arrived since, so it is
-- used only where the store cannot work the level out for itself: in a closed window, or in one before
-- `held_through`.
local function apply_hold(key, window, shipper_value)
  local series = levels_draft.cached[key]
  if not series then
    return
  end
  local is_closed = watermark and window < watermark
  local existing_origin, existing_value
  if not is_closed then
    existing_origin, existing_value = level_cell_at(window, key)
    if existing_origin == false then
      return WRONG_KIND
    end
  end

  local value, written_at, held_through, carried, carried_from, newest_cell =
    unpack_bytes(SERIES_FORMAT, series)
  -- The value of the CARRIED cell to create, if one is needed.
  local fill_value = nil
  if is_closed then
    -- A claim has closed the window, so it can take no cell, and the hold only advances `held_through`.
    if window > held_through then
      held_through = window
      carried = shipper_value
      carried_from = math.max(carried_from, math.min(written_at, window))
    end
  elseif window < held_through then
    -- Holds have already reached a later window, so this one only fills its window if that is empty.
    if not existing_origin then
      fill_value = shipper_value
    end
  else
    -- The usual case: the series advances to the window, and fills it if it is empty.
    if not existing_origin then
      fill_value = level_before(key, window, held_through, newest_cell, carried)
    end
    if existing_origin and existing_origin ~= CARRIED then
      carried_from = window
    else
      carried_from = previous_cell(key, window, held_through, newest_cell, CARRIED) or carried_from
    end
    held_through = window
    carried = fill_value or existing_value
  end

  if check_number(fill_value or carried) then
    return NOT_FINITE
  end
  if fill_value then
    put_level_cell(window, key, CARRIED, fill_value)
    newest_cell = math.max(newest_cell, window)
  end
  local packed =
    pack_bytes(SERIES_FORMAT, value, written_at, held_through, carried + 0, carried_from, newest_cell)
  draft_set(levels_draft, key, packed)
end

-- Sets a series to `operand` if `is_set`, and otherwise adds `operand` to it. The write was aimed at
-- `aimed_window`, and lands in `window`. Returns a refusal code, or nothing on success.
--
-- No draft changes until every result has been checked.
local function apply_write(key, window, aimed_window, is_set, operand, hold_for, must_be_integer)
  -- Step 1: decide the origin of the cell.
  local existing_origin, existing_value = level_cell_at(window, key)
  if existing_origin == false then
    return WRONG_KIND
  end
  local origin = WRITTEN
  if window ~= aimed_window then
    if existing_origin ~= WRITTEN then
      origin = MOVED
    elseif is_set then
      -- This set was moved here from an earlier, closed window. It is therefore older than the write that was
      -- aimed at this window, and must not replace it.
      return
    end
  end

  -- Step 2: load the series, or start a new one at this window.
  local series = levels_draft.cached[key]
  local value, written_at, held_through, carried, carried_from, newest_cell
  if series then
    value, written_at, held_through, carried, carried_from, newest_cell = unpack_bytes(SERIES_FORMAT, series)
  else
    value = operand
    written_at = window
    held_through = window
    carried = operand
    carried_from = window
    newest_cell = newest_leftover
  end

  -- Step 3: work out the cell's value. An add builds on the existing cell, or else on the level just before
  -- the window. It starts from 0 if the series is new, or if the level had gone unwritten for longer than
  -- `hold_for` by this window. It also starts from 0 before `held_through`: holds have filled the windows up
  -- to there, so one that is still empty is taken to have had no level.
  local cell_value = operand
  if not is_set then
    if existing_origin then
      cell_value = existing_value + operand
    elseif series and window >= held_through then
      local last_write = carried_from
      if hold_for < INFINITY then
        last_write = previous_cell(key, window, held_through, newest_cell, CARRIED) or carried_from
      end
      if last_write + hold_for >= window then
        cell_value = level_before(key, window, held_through, newest_cell, carried) + operand
      end
    end
  end
  local refusal = check_number(cell_value, must_be_integer)

  -- Step 4: work out the corrections to later cells. An add shifts them all. A set replaces the CARRIED
  -- cells up to the next write cell. The corrections form a linked list, so that the usual case, in which
  -- there are none, allocates nothing.
  local corrections = nil
  local next_write_window = nil
  local later_window, later_origin, later_value = next_cell(key, window, newest_cell)
  -- Whether the series had no cell from `window` up to, but not including, `held_through`. Step 5 uses this.
  local has_no_held_cell = not existing_origin and (not later_window or later_window >= held_through)
  while later_window and not refusal do
    if not is_set then
      later_value = later_value + operand
    elseif later_origin == CARRIED then
      later_value = operand
    else
      next_write_window = later_window
      break
    end
    refusal = check_number(later_value, must_be_integer)
    corrections = { later_window, later_origin, later_value, corrections }
    later_window, later_origin, later_value = next_cell(key, later_window, newest_cell)
  end

  -- Step 5: update an existing series. A write with no cell from its window up to `held_through` is older
  -- than the whole series, as when a series starts in window 30 and a slower host then writes to window 10.
  -- `held_through` then moves back to this window, so that the shipper's next holds begin from here.
  local starts_here = not series or (window < held_through and has_no_held_cell)
  if series then
    if not is_set then
      if written_at + hold_for < window then
        -- The level has expired.
        value = 0
      end
      value = value + operand
    elseif not next_write_window then
      value = operand
    end

    if starts_here then
      held_through = window
      carried = cell_value
      carried_from = window
    elseif window <= held_through then
      carried_from = math.max(carried_from, window)
      if not is_set then
        carried = carried + operand
      elseif not next_write_window or next_write_window > held_through then
        carried = operand
      end
    end
  end
  refusal = refusal or check_number(value, must_be_integer) or check_number(carried)
  if refusal then
    return refusal
  end

  -- Step 6: everything is valid, so change the drafts.
  put_level_cell(window, key, origin, cell_value)
  while corrections do
    -- A link is { window, origin, value, next link }.
    put_level_cell(corrections[1], key, corrections[2], corrections[3])
    corrections = corrections[4]
  end
  written_at = math.max(written_at, window)
  newest_cell = math.max(newest_cell, window)
  local packed =
    pack_bytes(SERIES_FORMAT, value + 0, written_at, held_through, carried + 0, carried_from, newest_cell)
  draft_set(levels_draft, key, packed)
  if starts_here then
    earliest_start = math.min(earliest_start or window, window)
  end
end

-- Reads in bulk the cells that the operations are likely to need. Returns a list of the window in which
-- each operation lands.
local function prefetch_level_cells()
  local landing_windows = {}
  local has_only_sets = true
  prefetch_cells(function(index)
    local position = (index - 1) * OPERATION_SIZE + 1
    local window, resolution, _, _, mode = unpack_bytes('<ddddB', PACKED_OPERATIONS, position)
    -- The watermark never moves a hold.
    if mode ~= MODE_HOLD then
      window = landing_window(watermark, window, resolution)
    end
    if mode ~= MODE_SET then
      has_only_sets = false
    end
    landing_windows[index] = window
    return window
  end)
  if has_only_sets then
    return landing_windows
  end

  -- An add or a hold on an empty cell most often builds on the series' cell in the window before.
  prefetch_cells(function(index)
    local window = landing_windows[index]
    local key = ARGV[FIRST_KEY_ARG + index - 1]
    local series = levels_draft.cached[key]
    local window_before = previous_window(window)
    if series and window_before and not window_drafts[window].cached[key] then
      local held_through = unpack_bytes('<d', series, HELD_THROUGH_POSITION)
      if window_before > held_through then
        return window_before
      end
    end
  end)
  return landing_windows
end

-- Raises the metric's `levels_version`, and notes that a series started at `window` in the new version.
-- claim.lua uses this to detect a series that started after the shipper read the levels.
local function record_series_start(window)
  -- claim.lua needs only the highest version among the starts before the end of its claim. A claim that
  -- reaches a later start also reaches this one, whose version is higher, so the later entries can go.
  call('ZREMRANGEBYSCORE', STARTS_KEY, format_integer(window), '+inf')
  local version = call('HINCRBY', STATE_KEY, 'levels_version', 1)
  call('ZADD', STARTS_KEY, format_integer(window), format_integer(version))
end

return run_once(function()
  watermark = state_number('watermark')
  newest_leftover = state_number('leftovers') or -INFINITY
  levels_draft = new_draft(LEVELS_KEY)
  draft_prefetch(levels_draft, { unpack(ARGV, FIRST_KEY_ARG) })
  local landing_windows = prefetch_level_cells()

  local reply, is_saved = apply_operations(function(index, key)
    local aimed_window, _resolution, operand, hold_for, mode, integer_flag =
      unpack_bytes('<ddddBB', PACKED_OPERATIONS, (index - 1) * OPERATION_SIZE + 1)
    if mode == MODE_HOLD then
      return apply_hold(key, aimed_window, operand)
    end
    local window = landing_windows[index]
    return apply_write(key, window, aimed_window, mode == MODE_SET, operand, hold_for, integer_flag == 1)
  end)

  if is_saved then
    draft_save(levels_draft)
    if earliest_start then
      record_series_start(earliest_start)
    end
  elseif #added_windows > 0 then
    call('ZREM', WINDOWS_KEY, unpack(added_windows))
  end
  return reply
end)
