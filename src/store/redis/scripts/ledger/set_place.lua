call('HSET', STATE, 'place', ARGV[1])
