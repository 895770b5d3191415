-- Makes a numbered call that changes no data, and names a withdrawn metric that is due to be swept.
--
-- The reply to any numbered call tells the client whether Redis still has its previous call, and so whether
-- Redis has lost data (see lib/once.lua). With this script, a host that has nothing to write finds that out too.
-- sweep.lua says what sweeping is for.
--
-- Uses:    lib/common.lua, lib/once.lua. They are prepended, and define the helpers and WITHDRAWN_KEY.
-- KEYS[1]: the key prefix of the list of metrics
-- ARGV:    only the values that lib/once.lua reads
-- Returns: a list with the name of the metric, or an empty list
return run_once(function()
  if call('EXISTS', WITHDRAWN_KEY) == 0 then
    return {}
  end
  return call('ZRANGE', WITHDRAWN_KEY, '-inf', format_integer(now_millis()), 'BYSCORE', 'LIMIT', 0, 1)
end)
