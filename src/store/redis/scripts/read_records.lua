-- Reads one page of a metric's records (events) in queue order, from the queue or from one claim.
--
-- A claim moves records to keys of its own while they are being shipped. An ack then
-- deletes them, or a release puts them back. The claim is open until either of those begins.
--
-- Pages are delimited by the records' serial numbers, which never change. So a read neither skips nor
-- repeats a record that stays queued, whatever other clients claim or release between the pages.
--
-- Uses:    lib/common.lua and lib/claims.lua, which are prepended, and define the helpers and constants
-- KEYS[1]: the metric's key prefix, from which lib/common.lua builds the keys
-- ARGV[1]: the id of the claim to read, or empty to read the queue
-- ARGV[2]: the serial number after which the page starts, which is 0 for the first page
-- ARGV[3]: the last serial number to read, as the previous page returned it, or 0 for the first page
-- ARGV[4]: the start of the range of record times to return, inclusive
-- ARGV[5]: the end of that range, exclusive
-- ARGV[6]: the maximum number of records to return
-- Returns: nil if the claim is no longer open, and otherwise a list of three items:
--   1  ARGV[2] for the next page, or 0 if this page is the last
--   2  ARGV[3] for the next page
--   3  a list of the packed records
local claim_id = ARGV[1]
local after_serial = ARGV[2]
local last_serial = ARGV[3]
local from_time = tonumber(ARGV[4])
local to_time = tonumber(ARGV[5])
local limit = tonumber(ARGV[6])

local source_key = RECORDS_KEY
if claim_id ~= '' then
  local claim = claim_with_id(claim_id)
  if claim_fate(claim) ~= 'open' then
    return false
  end
  source_key = claim.records_key
end

-- The first page fixes where the read ends. A read that followed new appends might never finish.
if last_serial == '0' then
  last_serial = format_integer(newest_record_serial(source_key))
end

local page = call('ZRANGE', source_key, '(' .. after_serial, last_serial, 'BYSCORE', 'LIMIT', 0, PAGE_SIZE)
local matching = {}
local last_seen_serial = 0
for _, record in ipairs(page) do
  -- A packed record starts with its serial number and its time, each a little-endian f64.
  local serial, time = unpack_bytes('<dd', record)
  last_seen_serial = serial
  if from_time <= time and time < to_time and #matching < limit then
    matching[#matching + 1] = record
  end
end

local may_have_more = #page == PAGE_SIZE and #matching < limit
if may_have_more then
  return { last_seen_serial, last_serial, matching }
end
return { 0, last_serial, matching }
