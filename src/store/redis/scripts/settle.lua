-- One step of an ack or a release. The arguments are the claim's id, whether this is the first step,
-- and the fate.
return once(function()
  local claim, is_first, fate = claim_keys(ARGV[ARGS + 1]), ARGV[ARGS + 2] == '1', ARGV[ARGS + 3]
  local so_far = fate_of(claim)
  if not is_first and not so_far then
    return { DONE }
  elseif so_far ~= 'open' and (is_first or so_far ~= fate) then
    return { SETTLED }
  end
  return { settle(claim, fate) }
end)
