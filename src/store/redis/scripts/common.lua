-- Starts every script. docs/redis.md has the layout of the keys.
--
-- KEYS[1] starts the name of each of the metric's keys, and never exists itself. Redis Cluster does
-- not run a script whose key is missing while its slot migrates, so no script sees half a metric.
local PREFIX = KEYS[1]
local STATE = PREFIX .. 'state'
local WINDOWS = PREFIX .. 'windows'
local RECORDS = PREFIX .. 'records'
local LEVELS = PREFIX .. 'levels'
local STARTS = PREFIX .. 'starts'
local CLAIMS = PREFIX .. 'claims'

-- How many cells, windows or records a script handles before it leaves the rest to the next call.
local PAGE = 250
local MAX_WHOLE = 2 ^ 53 - 1
local HUGE = math.huge

local call, pack, unpack_from = redis.call, struct.pack, struct.unpack

-- Lua's own way of turning a number into text keeps only 14 digits.
local function whole(number)
  return string.format('%d', number)
end

local function now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function window_key(window)
  return PREFIX .. 'window:' .. window
end

local function state_number(field)
  return tonumber(call('HGET', STATE, field))
end

-- Where a write that is aimed at `window` lands.
local function landing(watermark, window, resolution)
  if watermark and window < watermark then
    return watermark + -watermark % resolution
  end
  return window
end

-- A level series: its value, written_at, held_through, carried and carried_from, and a window after
-- which it has no cell.
local SERIES = '<dddddd'
