-- The arguments are a number of fields, those fields, and tenants. The answer has each tenant's number
-- of resources and those fields of its totals, or false.
local last_field, answer = 1 + tonumber(ARGV[1]), {}
for at = last_field + 1, #ARGV do
  local tenant = ARGV[at]
  answer[at - last_field] = call('ZSCORE', NAMES, tenant)
    and { call('HLEN', resources_key(tenant)), last_field > 1 and call('HMGET', totals_key(tenant), unpack(ARGV, 2, last_field)) or {} }
end
return answer
