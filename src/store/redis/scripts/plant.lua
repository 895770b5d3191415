-- For tests: puts a cell in place whatever the watermark. The arguments are its window, key and bytes.
call('HSET', window_key(ARGV[1]), ARGV[2], ARGV[3])
return call('ZADD', WINDOWS, ARGV[1], ARGV[1])
