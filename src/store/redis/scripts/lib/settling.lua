-- Defines `settle_step`, which does a limited amount of the work of settling a claim: deleting the claimed
-- data for an ack, or putting it back for a release. Comes after lib/common.lua, lib/cells.lua and
-- lib/claims.lua, and serves settle.lua and recover.lua.
--
-- A claim takes windows or records (events) out of a metric's live data while they are being shipped. The
-- client acks the claim if the sink accepted them, and releases it otherwise.
--
-- A cell is the value of one series in one window. It is a total (a counter's sum), a fold (a summary's last,
-- min, max, sum and count) or a level (a gauge's value).
--
-- The claim's `fate` field is 'open' until settling begins, and then 'ack' or 'release'. If the client dies
-- between steps, a later recovery reads that field and finishes the same job.

-- How many more cells, windows or records this run of the script may handle.
local budget = PAGE_SIZE
-- How much this run of the script has put back. A window counts even if Redis had evicted its cells.
local restored_windows = 0
local restored_records = 0

-- Combines a claimed cell with the live (unclaimed) cell of the same series and window, which is false if
-- there is none. The live cell counts as the newer: it supplies a fold's `last` observation, and a live level
-- replaces a claimed level. Returns the combined cell, or nil and a refusal code, which says why the two
-- cannot be combined (see lib/cells.lua).
local function combine_cells(claimed_cell, live_cell)
  if not live_cell then
    return claimed_cell
  end
  -- A cell is one byte for its kind, and then its numbers as little-endian f64s.
  local live_kind = live_cell:byte()
  if live_kind == TOTAL then
    local live_total = unpack_bytes('<d', live_cell, 2)
    return add_to_total(claimed_cell, live_total)
  end
  if live_kind == FOLD then
    local last, min, max, sum, count = unpack_bytes('<ddddd', live_cell, 2)
    return merge_into_fold(claimed_cell, last, min, max, sum, count)
  end
  local claimed_kind = claimed_cell:byte()
  if claimed_kind == TOTAL or claimed_kind == FOLD then
    return nil, WRONG_KIND
  end
  return live_cell
end

-- Moves as many cells as the budget allows from a claimed window into a live window with the same start.
-- Returns a refusal code if a cell cannot be combined.
--
-- `restore_window` calls this if such a live window exists, which does not happen in normal operation. A
-- claim raises the metric's watermark, the time below which windows take no writes, so nothing creates a live
-- window with the start of a claimed one.
local function merge_window(claimed_key, live_key)
  local entries = call('HRANDFIELD', claimed_key, budget, 'WITHVALUES')
  for index = 1, #entries, 2 do
    local series_key = entries[index]
    local combined, refusal = combine_cells(entries[index + 1], call('HGET', live_key, series_key))
    if refusal then
      return refusal
    end
    call('HSET', live_key, series_key, combined)
    call('HDEL', claimed_key, series_key)
    budget = budget - 1
  end
end

-- Puts one claimed window back. The window stays in the claim if the budget runs out first, or if a cell
-- cannot be put back. In the second case this returns a refusal code.
local function restore_window(claim, window)
  -- A read of many cells takes several calls, and this window may move between two of them. The read detects
  -- that from this counter. See read_windows.lua.
  call('HINCRBY', STATE_KEY, 'moves', 1)
  local claimed_key = claim.window_prefix .. window
  local live_key = window_key(window)
  if call('EXISTS', claimed_key) == 0 then
    -- Redis has evicted the window's cells, so there is nothing to put back.
    budget = budget - 1
  elseif call('RENAMENX', claimed_key, live_key) == 1 then
    call('ZADD', WINDOWS_KEY, window, window)
    budget = budget - 1
  else
    local refusal = merge_window(claimed_key, live_key)
    if refusal then
      return refusal
    end
    local has_cells_left = call('EXISTS', claimed_key) == 1
    if has_cells_left then
      return
    end
  end
  call('ZREM', claim.windows_key, window)
  restored_windows = restored_windows + 1
end

-- Settles as much of a claim as the budget allows. `fate` is 'ack' or 'release'.
--
-- Returns DONE once the claim is gone, or MORE if the budget ran out. Returns REFUSED and a refusal code if
-- a cell cannot be put back; the claim is then open again, with all that has not been put back.
local function settle_step(claim, fate)
  call('HSET', claim.state_key, 'fate', fate)

  if fate == 'ack' then
    -- `claimed_records` counts the records in all of the metric's claims, for count_pending.lua.
    local deleted = call('ZCARD', claim.records_key)
    call('HINCRBY', STATE_KEY, 'claimed_records', format_integer(-deleted))
    call('UNLINK', claim.records_key)
  else
    -- '+inf' is the upper bound on the serial numbers to move, so only the budget limits how many records go
    -- back.
    local moved = move_records(claim.records_key, RECORDS_KEY, '+inf', budget)
    call('HINCRBY', STATE_KEY, 'claimed_records', format_integer(-moved))
    budget = budget - moved
    restored_records = restored_records + moved
  end

  -- If any budget is left here, then the claim has no more records.
  while budget > 0 do
    local window = call('ZRANGE', claim.windows_key, 0, 0)[1]
    if not window then
      call('UNLINK', claim.state_key)
      call('ZREM', CLAIMS_KEY, claim.id)
      -- Deleting the claim counts as work, because recover.lua spends the rest of the budget on other claims.
      budget = budget - 1
      return DONE
    elseif fate == 'ack' then
      call('UNLINK', claim.window_prefix .. window)
      call('ZREM', claim.windows_key, window)
      budget = budget - 1
    else
      local refusal = restore_window(claim, window)
      if refusal then
        call('HSET', claim.state_key, 'fate', 'open')
        return REFUSED, refusal
      end
    end
  end
  return MORE
end
