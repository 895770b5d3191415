-- The arguments are a name for the ledger's history if it has none, and the instance. Then come how far
-- that has flushed and its zone, or nothing to forget it.
return once(function()
  local name, zone = ARGV[ARGS + 2], ARGV[ARGS + 4]
  call('HSETNX', STATE, 'origin', ARGV[ARGS + 1])
  if not zone then
    return call('HDEL', INSTANCES, name)
  end
  local before = call('SET', PREFIX .. 'zone:' .. zone, name, 'GET', 'PX', whole(400 * DAY))
  if before and before ~= name then
    call('HDEL', INSTANCES, before)
  end
  return call('HSET', INSTANCES, name, ARGV[ARGS + 3])
end)
