-- Reads the version of a namespace's storage format. A namespace that has none yet gets the client's.
--
-- A namespace is the prefix that all the keys of one store share.
--
-- KEYS[1]: `NAMESPACE:format`
-- ARGV[1]: the format version that the client reads and writes
-- Returns: the namespace's format version
local client_version = ARGV[1]
local stored_version = redis.call('SET', KEYS[1], client_version, 'NX', 'GET')
return stored_version or client_version
