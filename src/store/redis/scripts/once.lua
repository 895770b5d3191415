-- Makes a script that changes something take effect once, and in its writer's order.
--
-- ARGV[1] to ARGV[4] are the writer, its sequence number in 16 hex digits, the part of that call, and
-- for how many seconds to remember the writer. The script's own arguments follow.
local ARGS = 4

-- Gives what `work` returns, or returned the first time. A call that the writer has since gone past
-- does nothing, and gives an empty list.
local function once(work)
  local key, sequence, part = PREFIX .. 'writer:' .. ARGV[1], ARGV[2], ARGV[3]
  local latest, answer = unpack(call('HMGET', key, 'sequence', part))
  if latest == sequence then
    if answer then
      return cmsgpack.unpack(answer)
    end
  elseif latest then
    -- In halves, as a number has only 53 bits and comparing text depends on the locale.
    local function minus(from, to)
      return tonumber(sequence:sub(from, to), 16) - tonumber(latest:sub(from, to), 16)
    end
    if minus(1, 8) * 2 ^ 32 + minus(9, 16) < 0 then
      return {}
    end
  end
  answer = work()
  if latest and latest ~= sequence then
    call('UNLINK', key)
  end
  call('HSET', key, 'sequence', sequence, part, cmsgpack.pack(answer))
  call('EXPIRE', key, ARGV[4])
  return answer
end
