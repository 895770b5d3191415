-- The argument is the series' key.
return call('HGET', LEVELS, ARGV[1])
