-- Carrying out a claim's fate, a page at a time. Whoever recovers it finishes what another began.

-- What one script may still do, and what it has put back.
local room, restored_windows, restored_records = PAGE, 0, 0

-- The cell that results from putting `cell` back where `resident` is, or else nil and why not.
local function rejoin(cell, resident)
  local kind = resident and resident:byte()
  if not resident then
    return cell
  elseif kind == TOTAL then
    return add_total(cell, (unpack_from('<d', resident, 2)))
  elseif kind == FOLD then
    return add_fold(cell, unpack_from('<ddddd', resident, 2))
  elseif cell:byte() == TOTAL or cell:byte() == FOLD then
    return nil, WRONG_KIND
  end
  return resident
end

-- Merges cells of a claimed window into a live one, which the watermark keeps from ever being needed.
local function merge_window(from, to)
  local page = call('HRANDFIELD', from, room, 'WITHVALUES')
  for index = 1, #page, 2 do
    local merged, refusal = rejoin(page[index + 1], call('HGET', to, page[index]))
    if refusal then
      return refusal
    end
    call('HSET', to, page[index], merged)
    call('HDEL', from, page[index])
    room = room - 1
  end
end

local function restore_window(claim, window)
  call('HINCRBY', STATE, 'moves', 1)
  local from, to = claim.window .. window, window_key(window)
  if call('EXISTS', from) == 0 then
    room = room - 1
  elseif call('RENAMENX', from, to) == 1 then
    call('ZADD', WINDOWS, window, window)
    room = room - 1
  else
    local refusal = merge_window(from, to)
    if refusal or call('EXISTS', from) == 1 then
      return refusal
    end
  end
  call('ZREM', claim.windows, window)
  restored_windows = restored_windows + 1
end

-- Gives DONE once the claim is gone, MORE, or REFUSED and why, in which case it is open again.
local function settle(claim, fate)
  call('HSET', claim.state, 'fate', fate)
  if fate == 'ack' then
    call('HINCRBY', STATE, 'claimed_records', whole(-call('ZCARD', claim.records)))
    call('UNLINK', claim.records)
  else
    local moved = move_records(claim.records, RECORDS, '+inf', room)
    call('HINCRBY', STATE, 'claimed_records', whole(-moved))
    room, restored_records = room - moved, restored_records + moved
  end
  while room > 0 do
    local window = call('ZRANGE', claim.windows, 0, 0)[1]
    if not window then
      call('UNLINK', claim.state)
      call('ZREM', CLAIMS, claim.id)
      room = room - 1
      return DONE
    elseif fate == 'ack' then
      call('UNLINK', claim.window .. window)
      call('ZREM', claim.windows, window)
      room = room - 1
    else
      local refusal = restore_window(claim, window)
      if refusal then
        call('HSET', claim.state, 'fate', 'open')
        return REFUSED, refusal
      end
    end
  end
  return MORE
end
