-- The arguments are a name for the ledger's history if it has none, the instance, and how far that has
-- flushed, or nothing to forget it.
return once(function()
  call('HSETNX', STATE, 'origin', ARGV[ARGS + 1])
  if ARGV[ARGS + 3] then
    return call('HSET', INSTANCES, ARGV[ARGS + 2], ARGV[ARGS + 3])
  end
  return call('HDEL', INSTANCES, ARGV[ARGS + 2])
end)
