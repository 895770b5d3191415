-- Does one step of claiming a metric's time windows for shipping. The client repeats the call until it is
-- done, and then fetches the claimed cells with read_windows.lua.
--
-- A claim moves windows or records (events) to keys of its own while they are being shipped. An ack then
-- deletes them, or a release puts them back. A cell is what one series holds in one window, and a level
-- series is a gauge.
--
-- The files under "Uses" are prepended to this script:
-- - lib/common.lua defines `call` (which is `redis.call`), PAGE_SIZE and the key names, which it builds from
--   KEYS[1].
-- - lib/once.lua defines ONCE_ARGS and `run_once`, which keeps a resent call from taking effect twice.
-- - lib/claims.lua defines the helpers for claims, and the statuses in the reply.
--
-- The metric's watermark is the time below which no write lands. The first step raises it past every window
-- that the claim will take, so later steps find those windows unchanged.
--
-- Uses:    lib/common.lua, lib/once.lua, lib/claims.lua
-- KEYS[1]: the metric's key prefix
-- ARGV, after the values that lib/once.lua reads:
--   1  the claim's id
--   2  "1" on the first step, and "0" on later ones
--   3  up_to: the claim takes the windows that start before this time
--   4  ahead_from: the claim also takes the windows that start at or after this time. That lets a final
--      shipment include windows that lie in the future. A client that wants no such windows sends a time
--      later than the start of any window.
--   5  optional: the `levels_version` at which the client read the metric's level series. That counter rises
--      when a level series starts.
-- Returns: { DONE or MORE, the time of the claim }, { LEVELS_CHANGED } or { SETTLED }
local claim = claim_with_id(ARGV[ONCE_ARGS + 1])
local is_first_step = ARGV[ONCE_ARGS + 2] == '1'
local up_to = ARGV[ONCE_ARGS + 3]
local ahead_from = ARGV[ONCE_ARGS + 4]
local levels_as_of = tonumber(ARGV[ONCE_ARGS + 5])

-- Returns whether a level series has started before `up_to` since the client read the levels. Before it
-- claims, the client copies each level (gauge value) that it has read into the windows that had no write. It
-- cannot have done so for a series that it did not see, so the series would be shipped with gaps.
local function have_levels_changed()
  -- STARTS_KEY holds values of `levels_version`, each scored by the window at which a series started.
  local latest_version = call('ZRANGE', STARTS_KEY, '(' .. up_to, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, 1)[1]
  return levels_as_of and latest_version and tonumber(latest_version) > levels_as_of
end

-- Stores the claim's `reach`, the time before which all of its windows start, and raises the watermark to
-- that time. `newest_window` is the start of the newest unclaimed window.
local function raise_watermark(newest_window)
  local reach = newest_window + 1
  -- Unless `ahead_from` selects the newest window, the claim takes nothing at or after `up_to`.
  if newest_window < tonumber(ahead_from) then
    reach = math.min(tonumber(up_to), reach)
  end
  local watermark = format_integer(math.max(reach, state_number('watermark') or reach))
  call('HSET', STATE_KEY, 'watermark', watermark)
  call('HSET', claim.state_key, 'reach', format_integer(reach))

  -- No series can start below the watermark again. Of the entries in STARTS_KEY that are below it, only the
  -- latest, which has the highest version, still matters to `have_levels_changed`.
  local starts_below = call('ZCOUNT', STARTS_KEY, '-inf', '(' .. watermark)
  if starts_below > 1 then
    call('ZREMRANGEBYRANK', STARTS_KEY, 0, starts_below - 2)
  end
end

-- Moves up to `limit` windows that start at or after `from` and before `to` into the claim. Returns how many.
local function take_windows(from, to, limit)
  local windows = call('ZRANGE', WINDOWS_KEY, from, '(' .. to, 'BYSCORE', 'LIMIT', 0, limit)
  for _, window in ipairs(windows) do
    -- RENAME fails on a missing key, and a window that Redis has evicted must not block all later ones.
    if call('EXISTS', window_key(window)) == 1 then
      call('RENAME', window_key(window), claim.window_prefix .. window)
      call('ZADD', claim.windows_key, window, window)
    end
    call('ZREM', WINDOWS_KEY, window)
  end
  return #windows
end

return run_once(function()
  if is_first_step then
    if have_levels_changed() then
      return { LEVELS_CHANGED }
    end
    open_claim(claim)
    local newest_window = tonumber(call('ZRANGE', WINDOWS_KEY, -1, -1)[1])
    if not newest_window then
      return { DONE, claim_time(claim) }
    end
    raise_watermark(newest_window)
  elseif claim_fate(claim) ~= 'open' then
    -- An ack or a release of this claim has begun or finished since the previous step.
    return { SETTLED }
  end

  -- Both ranges stop at the reach, because a window beyond it may still be taking writes.
  local reach = call('HGET', claim.state_key, 'reach')
  local taken = take_windows('-inf', format_integer(math.min(tonumber(up_to), tonumber(reach))), PAGE_SIZE)
  taken = taken + take_windows(ahead_from, reach, PAGE_SIZE - taken)
  if taken > 0 then
    -- This tells a paged read in progress that windows have moved. See read_windows.lua.
    call('HINCRBY', STATE_KEY, 'moves', 1)
  end

  if taken == PAGE_SIZE then
    return { MORE, claim_time(claim) }
  end
  return { DONE, claim_time(claim) }
end)
