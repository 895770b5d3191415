-- Applying a group of writes. Changes wait in Lua until all are checked, and then go in bulk.
--
-- The arguments are whether to skip refusals, the operations' numbers packed end to end, and then the
-- key of each. The answer lists each refused operation's place, from 0, and the reason.
local SKIPS, NUMBERS, FIRST_KEY = ARGV[ARGS + 1] == '1', ARGV[ARGS + 2], ARGS + 3
local COUNT = #ARGV - FIRST_KEY + 1

-- A hash, as it would be with the changes so far. `known` has `false` for a field that is absent.
local function draft_of(name)
  return { name = name, known = {}, changed = {} }
end

local function get(draft, field)
  local value = draft.known[field]
  if value == nil then
    value = call('HGET', draft.name, field)
    draft.known[field] = value
  end
  return value
end

local function put(draft, field, value)
  draft.known[field], draft.changed[field] = value, value
end

local function fetch(draft, fields)
  local known, values = draft.known, call('HMGET', draft.name, unpack(fields))
  for index = 1, #fields do
    known[fields[index]] = values[index]
  end
end

-- Returns whether there was anything to save.
local function save(draft)
  local list, size = {}, 0
  for field, value in pairs(draft.changed) do
    list[size + 1], list[size + 2], size = field, value, size + 2
  end
  return size > 0 and call('HSET', draft.name, unpack(list))
end

local windows = setmetatable({}, {
  __index = function(windows, window)
    windows[window] = draft_of(window_key(whole(window)))
    return windows[window]
  end,
})

-- Reads each operation's cell in the window, if any, that `window_of` gives for its number, from 1.
local function fetch_cells(window_of)
  local wanted = {}
  for index = 1, COUNT do
    local window = window_of(index)
    if window then
      local keys = wanted[window] or {}
      wanted[window], keys[#keys + 1] = keys, ARGV[FIRST_KEY + index - 1]
    end
  end
  for window, keys in pairs(wanted) do
    fetch(windows[window], keys)
  end
end

-- Runs `apply` on each operation's number and key, which returns a refusal or changes the drafts.
-- Gives the answer, and whether the changes were saved.
local function apply_all(apply)
  local answer = {}
  for index = 1, COUNT do
    local refusal = apply(index, ARGV[FIRST_KEY + index - 1])
    if refusal then
      answer[#answer + 1], answer[#answer + 2] = index - 1, refusal
      if not SKIPS then
        return answer, false
      end
    end
  end
  for window, draft in pairs(windows) do
    if save(draft) then
      call('ZADD', WINDOWS, whole(window), whole(window))
    end
  end
  return answer, true
end

-- Applies operations that each change one cell. They are `size` bytes long, and start with their
-- window and resolution. `merge` is given the cell, and where the rest of the numbers start.
local function merge_all(size, merge)
  local watermark, landed = state_number('watermark'), {}
  fetch_cells(function(index)
    landed[index] = landing(watermark, unpack_from('<dd', NUMBERS, (index - 1) * size + 1))
    return landed[index]
  end)
  return (apply_all(function(index, key)
    local draft = windows[landed[index]]
    local cell, refusal = merge(draft.known[key], (index - 1) * size + 17)
    if cell then
      put(draft, key, cell)
    end
    return refusal
  end))
end
