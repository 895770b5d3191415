-- An operation is its window and resolution, and a fold.
return once(function()
  return merge_all(56, function(cell, at)
    return add_fold(cell, unpack_from('<ddddd', NUMBERS, at))
  end)
end)
