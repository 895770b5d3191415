-- A page of level series, from the cursor that is the argument. The answer has the version of the
-- levels, the next cursor, and the keys and series.
local cursor, page = unpack(call('HSCAN', LEVELS, ARGV[1], 'COUNT', PAGE))
return { call('HGET', STATE, 'levels_version') or '0', cursor, page }
