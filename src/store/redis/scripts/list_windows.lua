-- The arguments are the range's start and end, and the limit.
return call('ZRANGE', WINDOWS, ARGV[1], '(' .. ARGV[2], 'BYSCORE', 'LIMIT', 0, ARGV[3])
