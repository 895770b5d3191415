-- Each argument is a record: its time as an f64, then what only the client reads. In the queue it has
-- its serial number in front, which keeps equal records apart.
return once(function()
  local count = #ARGV - ARGS
  local before, list = call('HINCRBY', STATE, 'appended', count) - count, {}
  for index = 1, count do
    list[2 * index - 1], list[2 * index] = whole(before + index), pack('<d', before + index) .. ARGV[ARGS + index]
  end
  call('ZADD', RECORDS, unpack(list))
  return {}
end)
