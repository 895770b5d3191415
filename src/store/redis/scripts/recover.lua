-- One step of releasing the claims that are at least as old as the argument, in milliseconds.
--
-- The answer has how many claims, windows and records it put back, and the time of the oldest.
return once(function()
  local cutoff, claims, oldest = whole(now() - tonumber(ARGV[ARGS + 1])), 0, 0
  local status = MORE
  while room > 0 do
    local id, at = unpack(call('ZRANGE', CLAIMS, '-inf', cutoff, 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES'))
    if not id then
      status = DONE
      break
    end
    local claim = claim_keys(id)
    local fate = fate_of(claim) == 'ack' and 'ack' or 'release'
    local outcome, refusal = settle(claim, fate)
    if outcome == REFUSED then
      return { REFUSED, refusal }
    elseif outcome == DONE and fate == 'release' then
      claims, oldest = claims + 1, claims == 0 and tonumber(at) or oldest
    end
    -- A claim costs more calls than a window does.
    room = room - 4
  end
  return { status, claims, restored_windows, restored_records, oldest }
end)
