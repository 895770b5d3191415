-- Adds deltas to the totals (counters) of one metric.
--
-- Each operation adds one delta to one cell, which is what one series holds in one window. A window is named
-- by its start, and its length is the resolution. An operation is refused if it cannot be applied, for
-- instance because the total would not be finite.
--
-- Uses:    these files, which are prepended to this one and define the names that it does not:
--          lib/common.lua (`unpack_bytes`), lib/once.lua (`run_once`), lib/cells.lua (`add_to_total`) and
--          lib/draft.lua (`apply_single_cell_operations`, PACKED_OPERATIONS)
-- KEYS[1]: the metric's key prefix, which lib/common.lua reads
-- ARGV, after the values with which lib/once.lua recognises a call that is sent twice:
--   1    "1" to skip refused operations, or "0" to apply nothing if one is refused
--   2    the operations, packed end to end. Each is three little-endian f64s (window, resolution and
--        delta), and then a byte that is 1 if the resulting total must be an integer.
--   3..  the series key of each operation
-- Returns: a flat list with the index, from 0, and the refusal code of each refused operation
local OPERATION_SIZE = 3 * 8 + 1

-- Returns the new cell, or nil and a refusal code. `position` is that of the operation's delta in
-- PACKED_OPERATIONS, which is argument 2 above.
local function increment(cell, position)
  local delta, integer_flag = unpack_bytes('<dB', PACKED_OPERATIONS, position)
  return add_to_total(cell, delta, integer_flag == 1)
end

return run_once(function()
  return apply_single_cell_operations(OPERATION_SIZE, increment)
end)
