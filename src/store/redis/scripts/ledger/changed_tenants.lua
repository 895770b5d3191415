-- Lists the tenants whose usage has changed since a point in the ledger's history, oldest change first.
-- Each change takes the ledger's next sequence number, and only a tenant's last change is remembered.
--
-- Uses:    lib/common.lua, lib/ledger.lua
-- KEYS[1]: the ledger's key prefix
-- ARGV[1]: the sequence number after which to start
-- ARGV[2]: the maximum number of tenants to return
-- Returns: a flat list of tenants, each followed by the sequence number of its last change
return call('ZRANGE', CHANGED_KEY, '(' .. ARGV[1], '+inf', 'BYSCORE', 'LIMIT', 0, ARGV[2], 'WITHSCORES')
