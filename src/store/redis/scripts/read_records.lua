-- A page of records, queued or of one claim.
--
-- The arguments are the claim's id or nothing; the serial number to go on after, and the last to read,
-- which is 0 on the first page; the range of times; and the most to give.
--
-- The answer is nil if the claim is no longer open. Otherwise it has the serial number to go on after,
-- which is 0 at the end; the last to read; and the records.
local claim, after, last = ARGV[1] ~= '' and claim_keys(ARGV[1]), ARGV[2], ARGV[3]
local from, to, limit = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
if claim and fate_of(claim) ~= 'open' then
  return false
end
-- A read would never end if it followed the records that are appended during it.
if last == '0' then
  last = call('HGET', STATE, 'appended') or '0'
end

local page = call('ZRANGE', claim and claim.records or RECORDS, '(' .. after, last, 'BYSCORE', 'LIMIT', 0, PAGE)
local found, serial, time = {}, 0
for _, record in ipairs(page) do
  serial, time = unpack_from('<dd', record)
  if from <= time and time < to and #found < limit then
    found[#found + 1] = record
  end
end
return { #page == PAGE and #found < limit and serial or 0, last, found }
