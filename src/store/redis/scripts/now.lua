-- Reads the server's clock, which is the one clock that all hosts share.
--
-- Uses:    lib/common.lua, which is prepended to this script and defines `now_millis`
-- KEYS[1]: the key prefix of the store's list of metrics. The script reads no key, so this only decides
--          which node of a cluster runs it.
-- ARGV:    none
-- Returns: the time in Unix milliseconds
return now_millis()
