-- Appends records (events) to the end of a metric's queue.
--
-- Uses:    lib/common.lua and lib/once.lua, which are prepended. The first defines `call` (`redis.call`), the
--          other helpers and the `*_KEY` names. The second defines `run_once`, which keeps a call that the
--          client resends from appending twice.
-- KEYS[1]: the metric's key prefix, from which lib/common.lua builds the key names
-- ARGV:    `ONCE_ARGS` values for `run_once`, and then one argument for each packed record. A record starts
--          with its time as a little-endian f64. Only the client reads the rest. The client
--          (src/store/batch.rs) sends at least one record in a call, and at most `MAX_PART_SIZE`.
-- Returns: an empty list. The client expects every write script to list the operations that it refused, and
--          this script refuses none.
return run_once(function()
  local count = #ARGV - ONCE_ARGS
  -- The `appended` field of the metric's state hash counts every record so far, and so gives each its serial
  -- number. The queue is a sorted set, in which a record's score is that number.
  local previous_serial = newest_record_serial(RECORDS_KEY)
  call('HSET', STATE_KEY, 'appended', format_integer(previous_serial + count))

  local scores_and_members = {}
  for index = 1, count do
    local serial = previous_serial + index
    scores_and_members[2 * index - 1] = format_integer(serial)
    -- The member starts with the serial number too, or the sorted set would merge two equal records.
    scores_and_members[2 * index] = pack_bytes('<d', serial) .. ARGV[ONCE_ARGS + index]
  end
  call('ZADD', RECORDS_KEY, unpack(scores_and_members))
  return {}
end)
