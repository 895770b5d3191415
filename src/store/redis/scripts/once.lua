-- Makes a script that changes something take effect once, and in its writer's order.
--
-- ARGV[1] to ARGV[3] are the handle that sent it, its sequence number in 16 hex digits, and for how many
-- seconds to remember that. ARGV[4] to ARGV[7] are the same of a named batch, and the number of this
-- part of it, or else empty. The script's own arguments follow.
local ARGS = 7

-- Gives what `work` returns, or returned the first time. A call that its writer has since gone past
-- does nothing, and gives an empty list.
local function numbered(writer, sequence, memory, part, work)
  local key = PREFIX .. 'writer:' .. writer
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
  call('EXPIRE', key, memory)
  return answer
end

local function once(work)
  return numbered(ARGV[1], ARGV[2], ARGV[3], '0', function()
    return ARGV[4] == '' and work() or numbered(ARGV[4], ARGV[5], ARGV[6], ARGV[7], work)
  end)
end
