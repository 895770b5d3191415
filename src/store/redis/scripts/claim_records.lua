-- One step of claiming records, of those that were queued at the first.
--
-- The arguments are the claim's id, whether this is the first step, and the most records in all. The
-- answer has the claim's time.
return once(function()
  local claim, is_first, limit = claim_keys(ARGV[ARGS + 1]), ARGV[ARGS + 2] == '1', tonumber(ARGV[ARGS + 3])
  if is_first then
    register(claim)
    call('HSET', claim.state, 'reach', call('HGET', STATE, 'appended') or 0)
  elseif fate_of(claim) ~= 'open' then
    return { SETTLED }
  end
  local wanted = limit - call('ZCARD', claim.records)
  local moved = move_records(RECORDS, claim.records, call('HGET', claim.state, 'reach'), math.min(wanted, PAGE))
  call('HINCRBY', STATE, 'claimed_records', moved)
  return { moved == PAGE and wanted > PAGE and MORE or DONE, time_of(claim) }
end)
