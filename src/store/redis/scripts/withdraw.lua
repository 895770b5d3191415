-- The arguments are the metric, and its announcement as it was read.
if call('HGET', PREFIX .. 'announcements', ARGV[1]) == ARGV[2] then
  call('HDEL', PREFIX .. 'announcements', ARGV[1])
  call('ZREM', PREFIX .. 'names', ARGV[1])
end
