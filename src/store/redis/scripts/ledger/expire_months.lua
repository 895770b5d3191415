-- Does one step of deleting the usage ledger's old months. The client repeats the call until none is left.
--
-- Uses:    lib/common.lua, lib/ledger.lua, lib/months.lua. They are prepended, and define `call` (redis.call)
--          and the names of the keys.
-- KEYS[1]: the ledger's key prefix
-- ARGV[1]: the oldest month to keep, in months since January 1970
-- Returns: 1 if no older month is left, and otherwise 0
local month = call('ZRANGE', MONTHS_KEY, '-inf', '(' .. ARGV[1], 'BYSCORE', 'LIMIT', 0, 1)[1]
if not month then
  return 1
end

local tenants_and_scores = call('ZPOPMIN', month_tenants_key(month), PAGE_SIZE)
for index = 1, #tenants_and_scores, 2 do
  call('UNLINK', month_key(tenants_and_scores[index], month))
end
if call('EXISTS', month_tenants_key(month)) == 0 then
  call('ZREM', MONTHS_KEY, month)
end
return 0
