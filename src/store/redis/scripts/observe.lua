-- Merges observations into one summary metric. For each series and window, the store keeps the last, min,
-- max, sum and count of the observed values. The code calls these five numbers a fold.
--
-- An operation is refused if it cannot be applied, for instance because a result would not be finite. Each
-- operation changes one cell, which is what one series holds in one window. The resolution is the length of a
-- window.
--
-- The files under "Uses" are prepended to this script, and define the names that it does not.
--
-- Uses:    lib/common.lua, lib/once.lua, lib/cells.lua, lib/draft.lua
-- KEYS[1]: the metric's key prefix
-- ARGV, after the values that lib/once.lua reads:
--   1    "1" to skip refused operations, or "0" to apply nothing if one is refused
--   2    the operations, packed end to end. Each is seven little-endian f64s: the window and resolution,
--        and then the last, min, max, sum and count of the observations.
--   3..  the series key of each operation
-- Returns: a flat list with the index, from 0, and the refusal code of each refused operation
local OPERATION_SIZE = 7 * 8

-- Returns the new cell, or nil and a refusal code. `cell` is false if the window has none for this series.
-- `position` is where the operation's last five numbers start in PACKED_OPERATIONS, which is lib/draft.lua's
-- name for argument 2.
local function observe(cell, position)
  return merge_into_fold(cell, unpack_bytes('<ddddd', PACKED_OPERATIONS, position))
end

return run_once(function()
  return apply_single_cell_operations(OPERATION_SIZE, observe)
end)
