return call('ZRANGE', NAMES, '(' .. ARGV[1], '+', 'BYLEX', 'LIMIT', 0, ARGV[2])
