-- The format of cells, and the arithmetic of totals and folds. lib/common.lua is prepended, and defines
-- MAX_SAFE_INTEGER (2^53 - 1), `pack_bytes` (`struct.pack`) and `unpack_bytes` (`struct.unpack`).
--
-- A cell is what one series holds in one time window. It is stored as one letter for its kind, followed by
-- little-endian f64s:
--   t        a total (a counter's sum): the total
--   f        a fold (a summary of observations): last, min, max, sum and count
--   w, m, c  a level (a gauge's value) that was written, moved or carried there: the value
-- A level is *written* by a write to that window, *moved* there by a late write whose own window had been
-- claimed for shipping, or *carried* forward from an earlier window because this window had no write.
--
-- src/store/memory/cells.rs has the same arithmetic, and the two must give bit-identical results.
local TOTAL, FOLD, WRITTEN, MOVED, CARRIED = string.byte('tfwmc', 1, 5)

-- The refusal codes, which say why a write cannot be applied. codec.rs decodes them.
local NOT_FINITE = 1
local NOT_WHOLE = 2
local WRONG_KIND = 3

-- Returns a refusal code if `number` may not be stored, and nothing if it may.
local function check_number(number, must_be_integer)
  -- The difference is NaN for an infinity and for NaN, and 0 for every other number.
  if number - number ~= 0 then
    return NOT_FINITE
  end
  if must_be_integer and (number % 1 ~= 0 or number > MAX_SAFE_INTEGER or number < -MAX_SAFE_INTEGER) then
    return NOT_WHOLE
  end
end

-- Adds `delta` to a total. `cell` is the stored cell, or false if there is none yet.
-- Returns the new cell, or nil and a refusal code.
local function add_to_total(cell, delta, must_be_integer)
  local total = delta
  if cell then
    local kind, old_total = unpack_bytes('<Bd', cell)
    if kind ~= TOTAL then
      return nil, WRONG_KIND
    end
    total = old_total + delta
  end
  local refusal = check_number(total, must_be_integer)
  if refusal then
    return nil, refusal
  end
  -- Adding 0 turns -0 into 0.
  return pack_bytes('<Bd', TOTAL, total + 0)
end

-- Merges newer observations into a fold. `cell` is the stored cell, or false if there is none yet.
-- Returns the new cell, or nil and a refusal code.
local function merge_into_fold(cell, last, min, max, sum, count)
  if cell and cell:byte() ~= FOLD then
    return nil, WRONG_KIND
  end
  if check_number(last) or check_number(min) or check_number(max) or check_number(sum) then
    return nil, NOT_FINITE
  end
  if cell then
    local _old_last, old_min, old_max, old_sum, old_count = unpack_bytes('<ddddd', cell, 2)
    min = math.min(old_min, min)
    max = math.max(old_max, max)
    sum = old_sum + sum
    count = old_count + count
  end
  local refusal = check_number(sum) or check_number(count, true)
  if refusal then
    return nil, refusal
  end
  -- Adding 0 turns -0 into 0.
  return pack_bytes('<Bddddd', FOLD, last + 0, min + 0, max + 0, sum + 0, count)
end
