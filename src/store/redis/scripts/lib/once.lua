-- Defines `run_once`, which makes a script that changes something safe to send again. A script includes this
-- file after lib/common.lua, which defines `call` (`redis.call`), PREFIX (the script's key prefix) and
-- `expire_after`.
--
-- The client resends a call whose reply it did not get, so the same call can arrive twice, or arrive after
-- a later call. To detect that, each sender numbers its calls. Redis keeps the sender's latest sequence
-- number, and the reply that went with it, in the hash `writer:UUID`. In this file, "writer" does not mean a
-- worker process. The hash has that name for both kinds of sender below.
--
-- A call has up to two senders:
--   * The handle, which is one `RedisStore` value in the client. Its numbers detect its own retries.
--   * The writer of a batch, if the call carries writes that have a `BatchId`. A batch is a list of writes,
--     and for a flush its writer is the zone. The writer's numbers detect another process sending the same
--     batch after a crash. A long batch takes several calls, called parts, which share one sequence number.
--
-- ARGV starts with these seven values, and the script's own arguments follow them:
--   1  the UUID of the handle
--   2  the handle's sequence number, as 16 hex digits
--   3  for how many seconds to remember the handle
--   4  the UUID of the batch's writer
--   5  the batch's sequence number, as 16 hex digits
--   6  for how many seconds to remember the batch's writer
--   7  which part of the batch this call carries, counted from 0
-- Values 4 to 7 are empty if there is no `BatchId`.
--
-- The "Returns" in the header of a script that uses this file is the second item of a list of two. The first
-- item is the number of the handle's previous call, as Redis had it, or "0" if Redis had none. From that the
-- client can tell whether Redis has lost data.
local ONCE_ARGS = 7

-- Returns whether one sequence number of 16 hex digits is lower than another.
--
-- The numbers are compared in 32-bit halves, because a Lua number has only 53 bits of precision, and the
-- order of Lua's strings depends on the locale.
local function is_older(sequence, other)
  local high_difference = tonumber(sequence:sub(1, 8), 16) - tonumber(other:sub(1, 8), 16)
  local low_difference = tonumber(sequence:sub(9, 16), 16) - tonumber(other:sub(9, 16), 16)
  return high_difference * 2 ^ 32 + low_difference < 0
end

-- Runs `work` and returns its reply, unless `sender` has made this call, or a later one, before. Also returns
-- the sender's latest sequence number before this call, or false if there was none.
--
-- A repeat of the sender's latest call gets the saved reply. An older call gets an empty list, since its
-- reply is no longer kept. The sender's hash has the field `sequence`, and one field for each part's reply.
local function deduplicate(sender, sequence, ttl_seconds, part, work)
  local sender_name = 'writer:' .. sender
  local sender_key = PREFIX .. sender_name
  local latest_sequence, saved_reply = unpack(call('HMGET', sender_key, 'sequence', part))

  local reply
  if latest_sequence == sequence and saved_reply then
    reply = cmsgpack.unpack(saved_reply)
  elseif latest_sequence and is_older(sequence, latest_sequence) then
    reply = {}
  else
    -- This is a new call, or a part of the latest batch that has not arrived before.
    reply = work()
    if latest_sequence and latest_sequence ~= sequence then
      -- Only the replies of the latest sequence number are kept.
      call('UNLINK', sender_key)
    end
    call('HSET', sender_key, 'sequence', sequence, part, cmsgpack.pack(reply))
  end
  expire_after(sender_name, ttl_seconds * 1000)
  return reply, latest_sequence
end

-- Runs `work`, the body of a script, at most once for this call. Returns the script's whole reply.
local function run_once(work)
  local function run_once_per_batch()
    local has_batch_id = ARGV[4] ~= ''
    if has_batch_id then
      return deduplicate(ARGV[4], ARGV[5], ARGV[6], ARGV[7], work)
    end
    return work()
  end
  -- Each call of a handle has a sequence number of its own, so its only part is part 0.
  local reply, previous_sequence = deduplicate(ARGV[1], ARGV[2], ARGV[3], '0', run_once_per_batch)
  -- Redis turns false into nil in the reply. A Lua nil would end the list.
  return { previous_sequence or '0', reply or false }
end
