-- Gives the format version in KEYS[1], and puts the argument there if there is none.
return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'GET') or ARGV[1]
