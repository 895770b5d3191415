-- Lists one page of the usage ledger's tenants, in byte order of name.
--
-- Uses:    lib/common.lua, lib/ledger.lua, lib/months.lua. They are prepended, and define `call` (redis.call)
--          and the names of the keys, which they build from KEYS[1].
-- KEYS[1]: the ledger's key prefix
-- ARGV[1]: the name after which to start, or empty for the first page
-- ARGV[2]: the maximum number of tenants to return
-- ARGV[3]: optional: a month, in months since January 1970, to list the tenants that had flows in it
-- Returns: a list of the tenants' names
local names_key = ARGV[3] and month_tenants_key(ARGV[3]) or TENANTS_KEY

-- The key is a sorted set of the names. '(' excludes the name that follows it, and '+' means no upper bound.
return call('ZRANGE', names_key, '(' .. ARGV[1], '+', 'BYLEX', 'LIMIT', 0, ARGV[2])
