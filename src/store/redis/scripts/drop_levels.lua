-- The arguments are the window from which a write spares a series, and the keys.
return once(function()
  local written_before, keys = tonumber(ARGV[ARGS + 1]), { unpack(ARGV, ARGS + 2) }
  local leftovers, doomed = state_number('leftovers') or -HUGE, {}
  for index, series in ipairs(call('HMGET', LEVELS, unpack(keys))) do
    if series then
      local _, written_at, _, _, _, newest = unpack_from(SERIES, series)
      if written_at < written_before then
        doomed[#doomed + 1], leftovers = keys[index], math.max(leftovers, newest)
      end
    end
  end
  if #doomed > 0 then
    call('HDEL', LEVELS, unpack(doomed))
    call('HSET', STATE, 'leftovers', whole(leftovers))
  end
  return {}
end)
