-- An operation is its window, resolution and delta, and a byte for `integer`.
return once(function()
  return merge_all(25, function(cell, at)
    local delta, integer = unpack_from('<dB', NUMBERS, at)
    return add_total(cell, delta, integer == 1)
  end)
end)
