-- The arguments are the metric and its description.
call('ZADD', PREFIX .. 'names', 0, ARGV[1])
call('HSET', PREFIX .. 'announcements', ARGV[1], whole(now()) .. ' ' .. ARGV[2])
