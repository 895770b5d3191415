-- Records the last tenant that a reconcile pass over the usage ledger has checked. The next pass, on any
-- host, continues with the following tenant in name order.
--
-- Uses:    lib/common.lua, lib/ledger.lua
-- KEYS[1]: the ledger's key prefix
-- ARGV[1]: the tenant
-- Returns: nothing
call('HSET', STATE_KEY, 'place', ARGV[1])
