-- One step of claiming windows. The first raises the watermark, so later ones find them unchanged.
--
-- The arguments are the claim's id, whether this is the first step, up_to, ahead_from, and the version
-- of the levels or nothing. The answer has the claim's time.
return once(function()
  local claim, is_first = claim_keys(ARGV[ARGS + 1]), ARGV[ARGS + 2] == '1'
  local up_to, ahead_from, levels_as_of = ARGV[ARGS + 3], ARGV[ARGS + 4], tonumber(ARGV[ARGS + 5])
  if is_first then
    local latest_start = call('ZRANGE', STARTS, '(' .. up_to, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, 1)[1]
    if levels_as_of and latest_start and tonumber(latest_start) > levels_as_of then
      return { LEVELS_CHANGED }
    end
    register(claim)
    local newest = tonumber(call('ZRANGE', WINDOWS, -1, -1)[1])
    if not newest then
      return { DONE, time_of(claim) }
    end
    local reach = newest >= tonumber(ahead_from) and newest + 1 or math.min(tonumber(up_to), newest + 1)
    local watermark = whole(math.max(reach, state_number('watermark') or reach))
    call('HSET', STATE, 'watermark', watermark)
    call('HSET', claim.state, 'reach', whole(reach))
    -- No series can start below the watermark again, so the last that did stands for them all.
    local below = call('ZCOUNT', STARTS, '-inf', '(' .. watermark)
    if below > 1 then
      call('ZREMRANGEBYRANK', STARTS, 0, below - 2)
    end
  elseif fate_of(claim) ~= 'open' then
    return { SETTLED }
  end

  local reach, room = call('HGET', claim.state, 'reach'), PAGE
  for _, range in ipairs({ { '-inf', whole(math.min(tonumber(up_to), tonumber(reach))) }, { ahead_from, reach } }) do
    for _, window in ipairs(call('ZRANGE', WINDOWS, range[1], '(' .. range[2], 'BYSCORE', 'LIMIT', 0, room)) do
      -- If Redis has evicted it, that must not stop all later windows too.
      if call('EXISTS', window_key(window)) == 1 then
        call('RENAME', window_key(window), claim.window .. window)
        call('ZADD', claim.windows, window, window)
      end
      call('ZREM', WINDOWS, window)
      room = room - 1
    end
  end
  if room < PAGE then
    call('HINCRBY', STATE, 'moves', 1)
  end
  return { room == 0 and MORE or DONE, time_of(claim) }
end)
