-- The arguments are the turn's time and token, and then those of the turn that it replaced, if any.
return once(function()
  local at, token = unpack(call('HMGET', STATE, 'turn_at', 'turn_token'))
  if at == ARGV[ARGS + 1] and token == ARGV[ARGS + 2] then
    if ARGV[ARGS + 3] then
      call('HSET', STATE, 'turn_at', ARGV[ARGS + 3], 'turn_token', ARGV[ARGS + 4])
    else
      call('HDEL', STATE, 'turn_at', 'turn_token')
    end
  end
  return {}
end)
