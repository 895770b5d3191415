-- Lists one page of the usage ledger's tenants, in byte order of name.
--
-- Uses:    lib/common.lua, lib/ledger.lua. They are prepended, and define `call` (redis.call) and
--          TENANTS_KEY, which they build from KEYS[1].
-- KEYS[1]: the ledger's key prefix
-- ARGV[1]: the name after which to start, or empty for the first page
-- ARGV[2]: the maximum number of tenants to return
-- Returns: a list of the tenants' names

-- TENANTS_KEY is a sorted set of the names. '(' excludes the name that follows it, and '+' means no upper
-- bound.
return call('ZRANGE', TENANTS_KEY, '(' .. ARGV[1], '+', 'BYLEX', 'LIMIT', 0, ARGV[2])
