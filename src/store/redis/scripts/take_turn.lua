-- The arguments are the time, the gap and the token. The answer is whether the turn is granted, and
-- the time and token of the one before, which are empty if there was none.
return once(function()
  local now, gap, token = ARGV[ARGS + 1], tonumber(ARGV[ARGS + 2]), ARGV[ARGS + 3]
  local last, last_token = unpack(call('HMGET', STATE, 'turn_at', 'turn_token'))
  local is_granted = not last or math.abs(now - last) >= gap
  if is_granted then
    call('HSET', STATE, 'turn_at', now, 'turn_token', token)
  end
  return { is_granted and 1 or 0, last or '', last_token or '' }
end)
