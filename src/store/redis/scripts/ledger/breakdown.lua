-- The arguments are a tenant and a day. The answer is its resources, flows and stocks, or false.
local tenant = ARGV[1]
return call('ZSCORE', NAMES, tenant)
  and { call('HKEYS', resources_key(tenant)), call('HGETALL', flows_key(tenant, ARGV[2])), call('HGETALL', stocks_key(tenant)) }
