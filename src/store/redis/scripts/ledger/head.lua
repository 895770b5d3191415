-- Reads the state of the usage ledger as a whole.
--
-- The files under "Uses" are prepended to this script. lib/common.lua defines `call`, which is `redis.call`,
-- and builds the key names from KEYS[1].
--
-- Uses:    lib/common.lua, lib/ledger.lua
-- KEYS[1]: the ledger's key prefix
-- ARGV:    none
-- Returns: a list of five items:
--   1  text that changes whenever the ledger may have lost history. The caller hashes it into a number
--      called the epoch. A new epoch means that earlier sequence numbers (item 2) are no longer valid.
--   2  the sequence number of the latest change. A poller, such as a billing job, uses these numbers to ask
--      for only the tenants that have changed since its last poll.
--   3  the number of tenants
--   4  the last tenant that the periodic check of tenants' totals has reached, or empty. It is stored in the
--      field `place`.
--   5  a flat list of instances (hosts), each followed by the time through which it has flushed
local origin, sequence, last_reconciled = unpack(call('HMGET', STATE_KEY, 'origin', 'sequence', 'place'))

-- `origin` is an id that is set when the ledger is first written, so it changes if the ledger is emptied. The
-- server's ids change if it restarts or a replica is promoted, either of which can lose the latest writes.
local server_info = call('INFO', 'server', 'replication', 'memory', 'stats')
local run_id = server_info:match('run_id:%x+') or ''
local replication_id = server_info:match('master_replid:%x+') or ''
-- Under an `allkeys-*` policy, any eviction may have taken one of the ledger's keys.
local can_evict_ledger = server_info:find('maxmemory_policy:allkeys', 1, true)
local evictions = can_evict_ledger and server_info:match('\nevicted_keys:[1-9]%d*') or ''
local history_id = (origin or '') .. run_id .. replication_id .. evictions

return {
  history_id,
  sequence or '0',
  call('ZCARD', TENANTS_KEY),
  last_reconciled or '',
  call('HGETALL', INSTANCES_KEY),
}
