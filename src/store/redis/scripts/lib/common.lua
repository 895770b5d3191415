-- Key names, constants and small helpers for the store's scripts.
--
-- The comments use these terms:
-- - A cell is what one series holds in one window.
-- - A claim moves windows or records (events) to keys of its own while they are being shipped. An ack then
--   deletes them, or a release puts them back.
-- - The watermark is the time below which claims have closed a metric's windows to writes.
--
-- Redis has no `require`, so script.rs builds each script by concatenating some files of lib/ with the
-- script's own file. This file comes first. docs/internals/redis-keys.md has the full layout of the keys.
--
-- KEYS[1]: the prefix of every key that the script touches. That is `NAMESPACE:{m:METRIC}:` for a metric,
-- `NAMESPACE:{metrics}:` for the list of metrics, and `NAMESPACE:{usage}:` for the usage ledger.
--
-- No key with the name of the prefix itself ever exists, and that is deliberate. All of a metric's keys
-- are in one Redis Cluster hash slot. While that slot migrates, its keys are split between two nodes, and a
-- script on either would see only some of them. During a migration, Redis does not run a script whose
-- declared key is missing. KEYS[1] is always missing, so the old node answers ASK. The client (router.rs)
-- never follows ASK, and retries the old node until the migration is over. So no script runs on part of a
-- metric's keys.
local PREFIX = KEYS[1]

-- A hash of single values, such as the metric's watermark, `levels_version`, and when a host was last granted
-- the right to ship the metric.
local STATE_KEY = PREFIX .. 'state'
-- A sorted set of the start times of the unclaimed windows, in Unix milliseconds.
local WINDOWS_KEY = PREFIX .. 'windows'
-- A sorted set of the queued records (events), scored by serial number.
local RECORDS_KEY = PREFIX .. 'records'
-- A hash of the level series (gauges) by series key. Each value is packed with SERIES_FORMAT.
local LEVELS_KEY = PREFIX .. 'levels'
-- A sorted set that notes when level series started. A series starts at its first write, and again if a late
-- write lands before its first window. Such starts raise the `levels_version` counter in the state hash. A
-- member is a value of that counter, and its score is the window at which a series started in that version.
-- claim.lua uses this set to detect a series that started after the shipping host read the levels, and whose
-- value that host has therefore not carried into later windows.
local STARTS_KEY = PREFIX .. 'starts'
-- A sorted set of the ids of the claims that await an ack or a release, scored by when each was taken.
local CLAIMS_KEY = PREFIX .. 'claims'
-- A sorted set of the keys that are to be deleted some day, without PREFIX, scored by when. See `expire_after`.
local EXPIRIES_KEY = PREFIX .. 'expiries'
-- Under the prefix of the list of metrics: a sorted set of the metrics that have been taken off the list and
-- still have keys to expire, scored by when to look at each again.
local WITHDRAWN_KEY = PREFIX .. 'withdrawn'

-- How many cells, windows or records a script handles before it leaves the rest to the next call. Redis
-- serves no other client while a script runs, so each call has to be short.
local PAGE_SIZE = 250
-- Every integer up to this one is exact in an f64, which is Lua's only type of number.
local MAX_SAFE_INTEGER = 2 ^ 53 - 1
local INFINITY = math.huge

-- A level series is stored as six little-endian f64s: value, written_at, held_through, carried,
-- carried_from and newest_cell. set_level.lua explains each of them.
local SERIES_FORMAT = '<dddddd'

-- Locals are faster to reach than the fields of a global table.
local call = redis.call
local pack_bytes = struct.pack
local unpack_bytes = struct.unpack

-- Formats an integer with all of its digits. Lua's own conversion to text keeps only 14.
local function format_integer(number)
  return string.format('%d', number)
end

-- Returns the time by the server's clock, in Unix milliseconds.
local function now_millis()
  local seconds_and_micros = call('TIME')
  return seconds_and_micros[1] * 1000 + math.floor(seconds_and_micros[2] / 1000)
end

-- Deletes up to PAGE_SIZE of the keys whose time, as set by `expire_after`, has come.
local function delete_expired_keys()
  local now = format_integer(now_millis())
  for _, name in ipairs(call('ZRANGE', EXPIRIES_KEY, '-inf', now, 'BYSCORE', 'LIMIT', 0, PAGE_SIZE)) do
    -- A key that has a TTL again is in use by a host that has gone back to the first release.
    local has_no_ttl = call('PTTL', PREFIX .. name) == -1
    if has_no_ttl then
      call('UNLINK', PREFIX .. name)
    end
    call('ZREM', EXPIRIES_KEY, name)
  end
end

-- Has the key `PREFIX .. name` deleted some time after `millis` have passed.
--
-- Redis's own TTL would not do. Under a `volatile-*` eviction policy, which is the default of many managed
-- services, a full Redis deletes keys that have a TTL ahead of their time.
local function expire_after(name, millis)
  -- The key has a TTL if the first release of shmeter wrote it.
  call('PERSIST', PREFIX .. name)
  local is_new = call('ZADD', EXPIRIES_KEY, format_integer(now_millis() + millis), name) == 1
  -- Each new key clears out the expired ones, so their number cannot grow without bound.
  if is_new then
    delete_expired_keys()
  end
end

-- Returns the key of the hash that holds an unclaimed window's cells, by series key.
local function window_key(window)
  return PREFIX .. 'window:' .. window
end

-- Returns a field of the state hash as a number, or nil if the field is not set.
local function state_number(field)
  return tonumber(call('HGET', STATE_KEY, field))
end

-- Returns the serial number of the newest record (event), or 0 if there has been none. That is the state's
-- `appended`, unless Redis has evicted the state and kept the queue at `queue_key`.
local function newest_record_serial(queue_key)
  local newest_in_queue = call('ZRANGE', queue_key, -1, -1, 'WITHSCORES')[2]
  return math.max(state_number('appended') or 0, tonumber(newest_in_queue or 0))
end

-- Returns the window in which a write that is aimed at `window` lands.
--
-- Windows below the watermark may have been shipped already, so they take no more writes. A write aimed
-- there moves to the watermark, rounded up to a multiple of `resolution`. Lua's `%` is never negative here,
-- so `(-watermark) % resolution` is the distance up to that multiple. `watermark` is nil until a claim has
-- set one.
local function landing_window(watermark, window, resolution)
  if watermark and window < watermark then
    return watermark + (-watermark) % resolution
  end
  return window
end
