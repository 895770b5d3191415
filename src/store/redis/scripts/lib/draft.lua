-- Applies a group of write operations to the cells of one metric, for increment.lua, observe.lua and
-- set_level.lua. Two files are prepended: lib/once.lua defines ONCE_ARGS, and lib/common.lua defines the
-- other names that this file does not, such as `call` (which is `redis.call`).
--
-- A cell is what one series holds in one window. A group is the operations that one script call carries. An
-- operation is refused if it cannot be applied, for instance because a result would not be finite.
--
-- Changes are collected in drafts, which are Lua tables, and reach Redis only when every operation has been
-- checked. So a refused operation can cancel the whole group, and each hash is written with one command.
--
-- ARGV, after the values that lib/once.lua reads:
--   1    "1" to skip refused operations and apply the others, or "0" to apply nothing if one is refused
--   2    the numeric fields of all operations, packed end to end in a layout that each script defines
--   3..  the series key of each operation
--
-- The reply is a flat list with two items for each refused operation: its index in the group, counted
-- from 0, and a refusal code from lib/cells.lua.
local SKIP_REFUSED = ARGV[ONCE_ARGS + 1] == '1'
local PACKED_OPERATIONS = ARGV[ONCE_ARGS + 2]
local FIRST_KEY_ARG = ONCE_ARGS + 3
local OPERATION_COUNT = #ARGV - FIRST_KEY_ARG + 1

-- Creates a draft: a view of one Redis hash that includes the changes made so far.
local function new_draft(hash_key)
  return {
    hash_key = hash_key,
    -- The current value of each field that has been read or changed, or false if the field is absent.
    cached = {},
    -- The fields that `draft_save` has to write.
    changed = {},
  }
end

-- Returns a field's current value, or false if the field is absent.
local function draft_get(draft, field)
  local value = draft.cached[field]
  if value == nil then
    value = call('HGET', draft.hash_key, field)
    draft.cached[field] = value
  end
  return value
end

local function draft_set(draft, field, value)
  draft.cached[field] = value
  draft.changed[field] = value
end

-- Reads many fields into the cache with one command. Call this before any of the fields is changed.
local function draft_prefetch(draft, fields)
  local cached = draft.cached
  local values = call('HMGET', draft.hash_key, unpack(fields))
  for index = 1, #fields do
    cached[fields[index]] = values[index]
  end
end

-- Writes a draft's changes to Redis. Returns whether there were any.
local function draft_save(draft)
  local fields_and_values = {}
  local length = 0
  for field, value in pairs(draft.changed) do
    fields_and_values[length + 1] = field
    fields_and_values[length + 2] = value
    length = length + 2
  end
  if length == 0 then
    return false
  end
  call('HSET', draft.hash_key, unpack(fields_and_values))
  return true
end

-- The draft of each window's hash of cells, by the window's start. A draft is created when first looked up.
local window_drafts = setmetatable({}, {
  __index = function(drafts, window)
    local draft = new_draft(window_key(format_integer(window)))
    drafts[window] = draft
    return draft
  end,
})

-- Prefetches one cell for each operation, with one command per window.
--
-- `window_of(index)` returns the window in which to read the cell of the operation at `index`, counted
-- from 1. It returns nothing if no cell is needed.
local function prefetch_cells(window_of)
  local keys_by_window = {}
  for index = 1, OPERATION_COUNT do
    local window = window_of(index)
    if window then
      local keys = keys_by_window[window]
      if not keys then
        keys = {}
        keys_by_window[window] = keys
      end
      keys[#keys + 1] = ARGV[FIRST_KEY_ARG + index - 1]
    end
  end
  for window, keys in pairs(keys_by_window) do
    draft_prefetch(window_drafts[window], keys)
  end
end

-- Applies every operation in order, and then saves the windows' drafts.
--
-- `apply(index, series_key)` either changes the drafts or returns a refusal code.
-- Returns the script's reply, and whether the drafts were saved.
local function apply_operations(apply)
  local reply = {}
  for index = 1, OPERATION_COUNT do
    local refusal = apply(index, ARGV[FIRST_KEY_ARG + index - 1])
    if refusal then
      reply[#reply + 1] = index - 1
      reply[#reply + 1] = refusal
      if not SKIP_REFUSED then
        return reply, false
      end
    end
  end
  for window, draft in pairs(window_drafts) do
    if draft_save(draft) then
      -- This lists the window in the metric's sorted set of windows. Its start is both score and member.
      call('ZADD', WINDOWS_KEY, format_integer(window), format_integer(window))
    end
  end
  return reply, true
end

-- Applies operations that each change exactly one cell, and returns the script's reply.
--
-- A packed operation is `operation_size` bytes long, and starts with two f64s: the start of the window that
-- it is aimed at, and its resolution, which is the length of a window. `merge(cell, position)` gets the
-- current cell, or false, and the position in PACKED_OPERATIONS of the rest of the operation. It returns the
-- new cell, or nil and a refusal code.
local function apply_single_cell_operations(operation_size, merge)
  -- The watermark is the time before which windows are closed to writes, because they may have been shipped.
  -- An operation that is aimed at a closed window lands in the first window at or after the watermark.
  local watermark = state_number('watermark')
  local landing_windows = {}
  prefetch_cells(function(index)
    local aimed_window, resolution = unpack_bytes('<dd', PACKED_OPERATIONS, (index - 1) * operation_size + 1)
    local window = landing_window(watermark, aimed_window, resolution)
    landing_windows[index] = window
    return window
  end)

  local reply = apply_operations(function(index, series_key)
    local draft = window_drafts[landing_windows[index]]
    -- Positions count from 1, and the window and resolution take 16 bytes.
    local new_cell, refusal = merge(draft.cached[series_key], (index - 1) * operation_size + 17)
    if new_cell then
      draft_set(draft, series_key, new_cell)
    end
    return refusal
  end)
  return reply
end
