-- Reads one page of a metric's cells, oldest window first, from the unclaimed windows or from one claim.
-- A cell is what one series holds in one time window. A page may end in the middle of a window.
--
-- A claim moves windows or records (events) to keys of its own while they are being shipped. An ack then
-- deletes them, or a release puts them back. The claim is open until either of those begins.
--
-- The files under "Uses" are prepended to this script. lib/common.lua defines `call`, which is `redis.call`,
-- and reads KEYS[1], from which all key names are built.
--
-- Uses:    lib/common.lua, lib/cells.lua, lib/claims.lua
-- KEYS[1]: the metric's key prefix
-- ARGV[1]: the id of the claim to read, or empty to read the unclaimed windows
-- ARGV[2]: the start of the range of windows, inclusive
-- ARGV[3]: the end of that range, exclusive
-- ARGV[4]: the HSCAN cursor within the first window, or 0 to read that window from its beginning
-- ARGV[5]: `moves` as the previous page returned it, or empty for the first page
-- ARGV[6]: the mode: `all` for every cell, `key` for the cells of one series, or `sum` for partial sums
-- ARGV[7]: the series key, in the mode `key`
-- Returns: nil if the claim is no longer open, and otherwise a list of five items:
--   1  `moves`, a counter that rises whenever a claim or a release moves any of the metric's windows
--   2  1 if the client must discard what it has of the first window and read it again, and otherwise 0
--   3  ARGV[2] for the next page, or empty if this page is the last
--   4  ARGV[4] for the next page
--   5  a list of { the window's start, a flat list of series keys, each followed by its packed cell }
local claim_id = ARGV[1]
local from = ARGV[2]
local to = ARGV[3]
local cursor = ARGV[4]
local previous_moves = ARGV[5]
local mode = ARGV[6]
local wanted_key = ARGV[7]

-- A page has a budget of PAGE_SIZE, from lib/common.lua. Each cell costs 1, and each window costs this much
-- on top of its cells.
local WINDOW_COST = 2

local claim = nil
local index_key = WINDOWS_KEY
if claim_id ~= '' then
  claim = claim_with_id(claim_id)
  if claim_fate(claim) ~= 'open' then
    return false
  end
  index_key = claim.windows_key
end

-- If another host claims a window after the client has read the first half of it, the second half is gone
-- from the unclaimed windows. So if any window has moved since the previous page, the client must read the
-- half-read window again.
--
-- That is needless for a window at or above the watermark, the time below which windows are closed to writes.
-- A claim raises the watermark past its windows, so such a window has never been claimed.
local moves = call('HGET', STATE_KEY, 'moves') or '0'
local is_inside_unclaimed_window = not claim and cursor ~= '0'
if is_inside_unclaimed_window and moves ~= previous_moves then
  if tonumber(from) < (state_number('watermark') or -INFINITY) then
    return { moves, 1, from, '0', {} }
  end
end

-- A total is the cell of a counter. This reduces a flat list of keys and cells to two totals with empty keys:
-- the sum of the positive totals, and the sum of the negative ones. The client needs both to tell whether the
-- overall sum is exact, because a sum too large for an f64 to hold exactly could be cancelled by one of the
-- other sign, and look small.
--
-- If a cell is not an integer total, that cell is returned instead, so that the client also finds that there
-- is no exact sum.
local function partial_sums(entries)
  local positive = 0
  local negative = 0
  for index = 2, #entries, 2 do
    -- A packed total is one byte for the cell's kind, and then a little-endian f64.
    local kind, total = unpack_bytes('<Bd', entries[index])
    -- `check_number` returns an error code unless the total is an integer that an f64 holds exactly.
    if kind ~= TOTAL or check_number(total, true) then
      return { '', entries[index] }
    elseif total < 0 then
      negative = negative + total
    else
      positive = positive + total
    end
  end
  return { '', pack_bytes('<Bd', TOTAL, positive), '', pack_bytes('<Bd', TOTAL, negative) }
end

local page = {}
local budget = PAGE_SIZE

-- One more window is listed than can fit in a page, to learn where the next page starts.
local max_windows = PAGE_SIZE / WINDOW_COST + 1
for _, window in ipairs(call('ZRANGE', index_key, from, '(' .. to, 'BYSCORE', 'LIMIT', 0, max_windows)) do
  if budget <= 0 then
    return { moves, 0, window, '0', page }
  end

  local cells_key
  if claim then
    cells_key = claim.window_prefix .. window
  else
    cells_key = window_key(window)
  end

  local entries
  if mode == 'key' then
    local cell = call('HGET', cells_key, wanted_key)
    entries = cell and { wanted_key, cell } or {}
  else
    cursor, entries = unpack(call('HSCAN', cells_key, cursor, 'COUNT', PAGE_SIZE))
  end
  budget = budget - WINDOW_COST - #entries / 2

  if mode == 'sum' then
    entries = partial_sums(entries)
  end
  page[#page + 1] = { window, entries }

  local window_has_more = cursor ~= '0'
  if window_has_more then
    return { moves, 0, window, cursor, page }
  end
end
return { moves, 0, '', '0', page }
