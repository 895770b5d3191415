-- A claim's keys, and the first word of the answer of a script that works in steps.
local DONE, MORE, SETTLED, LEVELS_CHANGED, REFUSED = 0, 1, 2, 3, 4

local function claim_keys(id)
  local key = PREFIX .. 'claim:' .. id
  return { id = id, state = key, windows = key .. ':windows', records = key .. ':records', window = key .. ':window:' }
end

-- `open` until it is being settled, then `ack` or `release`. `false` once it is gone.
local function fate_of(claim)
  return call('HGET', claim.state, 'fate')
end

local function register(claim)
  call('ZADD', CLAIMS, whole(now()), claim.id)
  call('HSET', claim.state, 'fate', 'open')
end

local function time_of(claim)
  return tonumber(call('ZSCORE', CLAIMS, claim.id))
end

-- Moves the first records of one queue to another, and counts them.
local function move_records(from, to, last_serial, limit)
  local list = call('ZRANGE', from, '-inf', last_serial, 'BYSCORE', 'LIMIT', 0, limit, 'WITHSCORES')
  for index = 1, #list, 2 do
    list[index], list[index + 1] = list[index + 1], list[index]
  end
  if #list > 0 then
    call('ZADD', to, unpack(list))
    call('ZREMRANGEBYRANK', from, 0, #list / 2 - 1)
  end
  return #list / 2
end
