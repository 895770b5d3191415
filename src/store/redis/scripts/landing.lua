-- The arguments are the window and the resolution.
return landing(state_number('watermark'), tonumber(ARGV[1]), tonumber(ARGV[2]))
