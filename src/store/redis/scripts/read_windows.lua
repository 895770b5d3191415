-- A page of windows, live or of one claim.
--
-- The arguments are the claim's id or nothing; the first window and the end; the cursor within the
-- first; `moves` as of the page before; and `all`, `sum`, or `key` and a key.
--
-- The answer is nil if the claim is no longer open. Otherwise it has `moves`; whether the first window
-- must start over; the next page's first window and cursor, which are empty at the end; and a list of
-- windows, each with its keys and cells.
local claim, from, to, cursor, mode = ARGV[1] ~= '' and claim_keys(ARGV[1]), ARGV[2], ARGV[3], ARGV[4], ARGV[6]
if claim and fate_of(claim) ~= 'open' then
  return false
end

-- A live window that was claimed between two pages would show in part.
local moves = call('HGET', STATE, 'moves') or '0'
if not claim and cursor ~= '0' and moves ~= ARGV[5] and tonumber(from) < (state_number('watermark') or -HUGE) then
  return { moves, 1, from, '0', {} }
end

-- In place of a window's cells, one total for those above 0 and one for the rest. A cell that cannot
-- be summed exactly stands for itself, so that the client sees it too.
local function sum(page)
  local above, below = 0, 0
  for index = 2, #page, 2 do
    local kind, total = unpack_from('<Bd', page[index])
    if kind ~= TOTAL or fault(total, true) then
      return { '', page[index] }
    elseif total < 0 then
      below = below + total
    else
      above = above + total
    end
  end
  return { '', pack('<Bd', TOTAL, above), '', pack('<Bd', TOTAL, below) }
end

local found, room = {}, PAGE
local function answer(next_window, next_cursor)
  return { moves, 0, next_window, next_cursor, found }
end

local index = claim and claim.windows or WINDOWS
for _, window in ipairs(call('ZRANGE', index, from, '(' .. to, 'BYSCORE', 'LIMIT', 0, PAGE / 2 + 1)) do
  if room <= 0 then
    return answer(window, '0')
  end
  local key, page = claim and claim.window .. window or window_key(window)
  if mode == 'key' then
    local cell = call('HGET', key, ARGV[7])
    page = cell and { ARGV[7], cell } or {}
  else
    cursor, page = unpack(call('HSCAN', key, cursor, 'COUNT', PAGE))
  end
  found[#found + 1], room = { window, mode == 'sum' and sum(page) or page }, room - 2 - #page / 2
  if cursor ~= '0' then
    return answer(window, cursor)
  end
end
return answer('', '0')
