-- The arguments are a tenant, and a resource or nothing. The answer is whether there was such a thing.
return once(function()
  local tenant, resource = ARGV[ARGS + 1], ARGV[ARGS + 2]
  local fields = call('HKEYS', totals_key(tenant))
  if not resource then
    return forget(tenant, fields)
  elseif call('HDEL', resources_key(tenant), resource) == 0 then
    return 0
  end
  for _, field in ipairs(fields) do
    local meter = field:match('^stock:(.*)')
    if meter then
      local held = amount(call('HGET', stocks_key(tenant), meter .. ':' .. resource))
      call('HDEL', stocks_key(tenant), meter .. ':' .. resource)
      call('HSET', totals_key(tenant), field, whole(math.max(amount(call('HGET', totals_key(tenant), field)) - held, 0)))
    end
  end
  note_change(tenant)
  return 1
end)
