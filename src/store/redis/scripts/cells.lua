-- The arithmetic of totals and folds. memory/cells.rs must give the same bits.
--
-- A cell is a letter for its kind, then little-endian f64s: `t` and a total; `f` and last, min, max,
-- sum and count; or `w`, `m` or `c` for a level's origin, and the level.
local TOTAL, FOLD, WRITTEN, MOVED, CARRIED = string.byte('tfwmc', 1, 5)
local NOT_FINITE, NOT_WHOLE, WRONG_KIND = 1, 2, 3

-- Why `number` may not be stored, if it may not.
local function fault(number, integer)
  if number - number ~= 0 then
    return NOT_FINITE
  elseif integer and (number % 1 ~= 0 or number > MAX_WHOLE or number < -MAX_WHOLE) then
    return NOT_WHOLE
  end
end

-- These give the new cell, or else nil and why not. Adding 0 turns -0 into 0.

local function add_total(cell, delta, integer)
  if cell then
    local kind, total = unpack_from('<Bd', cell)
    if kind ~= TOTAL then
      return nil, WRONG_KIND
    end
    delta = total + delta
  end
  local refusal = fault(delta, integer)
  return not refusal and pack('<Bd', TOTAL, delta + 0) or nil, refusal
end

local function add_fold(cell, last, min, max, sum, count)
  if cell and cell:byte() ~= FOLD then
    return nil, WRONG_KIND
  elseif fault(last) or fault(min) or fault(max) or fault(sum) then
    return nil, NOT_FINITE
  elseif cell then
    local _, least, greatest, total, before = unpack_from('<ddddd', cell, 2)
    min, max, sum, count = math.min(least, min), math.max(greatest, max), total + sum, before + count
  end
  local refusal = fault(sum) or fault(count, true)
  return not refusal and pack('<Bddddd', FOLD, last + 0, min + 0, max + 0, sum + 0, count) or nil, refusal
end
