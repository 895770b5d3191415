-- Reads the server's clock, which is the one clock that all hosts share.
--
-- Uses:    lib/common.lua
-- KEYS[1]: the key prefix of the list of metrics. It only selects the node of a cluster.
-- ARGV:    none
-- Returns: the time in Unix milliseconds
return now_millis()
