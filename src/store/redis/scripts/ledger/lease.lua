-- The arguments are what is to be measured, who asks, and for how many milliseconds, or 0 to give it up.
return once(function()
  local key, holder, length = PREFIX .. 'lease:' .. ARGV[ARGS + 1], ARGV[ARGS + 2], ARGV[ARGS + 3]
  if (call('GET', key) or holder) ~= holder then
    return 0
  elseif length == '0' then
    call('DEL', key)
  else
    call('SET', key, holder, 'PX', length)
  end
  return 1
end)
