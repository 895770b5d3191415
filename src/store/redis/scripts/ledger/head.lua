-- The answer is where the ledger's history comes from, its sequence, the number of tenants, the last
-- that was reconciled, and the instances. A server has new ids when it restarts or is promoted.
local origin, sequence, place = unpack(call('HMGET', STATE, 'origin', 'sequence', 'place'))
local info = call('INFO', 'server') .. call('INFO', 'replication')
origin = (origin or '') .. (info:match('run_id:%x+') or '') .. (info:match('master_replid:%x+') or '')
return { origin, sequence or '0', call('ZCARD', NAMES), place or '', call('HGETALL', INSTANCES) }
