-- Deletes level series (gauges) that have not been written recently. Their cells stay in their windows.
--
-- A level series is the state that a gauge keeps between windows. A cell is its value in one window.
--
-- The files under "Uses" are prepended to this script. lib/common.lua defines `call`, which is `redis.call`,
-- and reads KEYS[1], from which all key names are built. `run_once`, from lib/once.lua, keeps a call that is
-- sent twice from taking effect twice.
--
-- Uses:    lib/common.lua, lib/once.lua
-- KEYS[1]: the metric's key prefix
-- ARGV, after the values that lib/once.lua reads:
--   1    a time: a series is deleted only if the window of its newest write starts before this
--   2..  the keys of the series
-- Returns: an empty list
return run_once(function()
  local written_before = tonumber(ARGV[ONCE_ARGS + 1])
  local keys = { unpack(ARGV, ONCE_ARGS + 2) }

  -- The state's `leftovers` field is the newest window in which a deleted series may have left a cell.
  -- Deleting a series also deletes its note of where its cells end. If the series is written again,
  -- set_level.lua therefore searches the windows up to `leftovers` for its old cells.
  local newest_leftover = state_number('leftovers') or -INFINITY
  local keys_to_delete = {}
  for index, series in ipairs(call('HMGET', LEVELS_KEY, unpack(keys))) do
    if series then
      -- `written_at` is the window of the series' newest write. The series has no cell after the window
      -- `newest_cell`.
      local _, written_at, _, _, _, newest_cell = unpack_bytes(SERIES_FORMAT, series)
      if written_at < written_before then
        keys_to_delete[#keys_to_delete + 1] = keys[index]
        newest_leftover = math.max(newest_leftover, newest_cell)
      end
    end
  end

  if #keys_to_delete > 0 then
    call('HDEL', LEVELS_KEY, unpack(keys_to_delete))
    call('HSET', STATE_KEY, 'leftovers', format_integer(newest_leftover))
  end
  return {}
end)
