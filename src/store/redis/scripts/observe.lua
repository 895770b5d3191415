-- Merges observations into the folds (summaries) of one metric.
--
-- An operation is refused if it cannot be applied, for instance because a result would not be finite. Each
-- operation changes one cell, which is what one series holds in one window. The resolution is the length of a
-- window.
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

local function observe(cell, position)
  return merge_into_fold(cell, unpack_bytes('<ddddd', PACKED_OPERATIONS, position))
end

return run_once(function()
  return apply_single_cell_operations(OPERATION_SIZE, observe)
end)
