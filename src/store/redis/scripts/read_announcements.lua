-- The arguments are where to start and the limit. The answer has each name, description and time.
local page = {}
for index, name in ipairs(call('ZRANGE', PREFIX .. 'names', ARGV[1], '+', 'BYLEX', 'LIMIT', 0, ARGV[2])) do
  local at, description = (call('HGET', PREFIX .. 'announcements', name) or '0 '):match('^(%d+) (.*)$')
  page[index] = { name, description, at }
end
return page
