-- Does one step of adding to the months what hosts of the first release have added to the days. That includes
-- all the days of a ledger that the first release has kept alone. lib/months.lua explains how days are
-- counted.
--
-- Every change to a tenant takes the ledger's next sequence number. This script follows those changes, and
-- stores how far it has come in the state's `months_sequence`. It does no harm to run it twice.
--
-- The script also notes *gaps*: days that the first release may have deleted before they could be counted.
--
-- Uses:    lib/common.lua, lib/ledger.lua, lib/months.lua. They are prepended, and define `call`.
-- KEYS[1]: the ledger's key prefix
-- ARGV[1]: today, in days since 1970-01-01
-- ARGV[2]: the oldest day that the hosts keep
-- ARGV[3]: the budget: about how many hash fields this step may read
-- Returns: a list of four items:
--   1  1 if the months are now up to date, or 0 if another step is needed
--   2  the ledger's `origin`, a UUIDv7 that has the time at which the ledger was begun, or empty
--   3  the oldest day that the ledger had when its months were begun, or nil if it has always had months
--   4  the later gaps: a flat list of first days, each followed by the last day
local today = tonumber(ARGV[1])
local first_kept_day = tonumber(ARGV[2])
budget = tonumber(ARGV[3])

-- A hash from the first day of each gap to its last day.
local GAPS_KEY = PREFIX .. 'month_gaps'

local state = read_hash(STATE_KEY)
local sequence = parse_amount(state.sequence)
local counted, is_behind = counted_sequence()
-- The day on which the months were last up to date, or nil if they never have been. It is by the server's
-- clock, so that one host whose clock is wrong cannot make it look as if many days had passed.
local updated_on = tonumber(state.months_day)
local server_today = math.floor(now_millis() / MILLIS_PER_DAY)
local oldest_day = tonumber(state.oldest_day)
if is_behind and not state.months_sequence then
  oldest_day = today
end

-- Lowers `oldest_day` to `day`, while the first release's ledger is being taken over.
local function note_inherited_day(day)
  -- The day that expired at midnight does not count, because some tenants may have lost it already.
  if oldest_day and not updated_on and day ~= first_kept_day - 1 then
    oldest_day = math.min(oldest_day, day)
  end
end

-- Counts a tenant's days until the budget is spent. Returns whether all of them are counted.
local function count_tenant(tenant)
  for day, meters in pairs(uncounted_totals(read_hash(totals_key(tenant)))) do
    count_day(tenant, day, meters)
    note_inherited_day(tonumber(day))
    if budget <= 0 then
      return false
    end
  end
  return true
end

-- Counts the changed tenants in order, and moves `counted` past each. Returns whether none is left.
local function count_changed_tenants()
  local after = '(' .. format_integer(counted)
  local last = format_integer(sequence)
  local changes = call('ZRANGE', CHANGED_KEY, after, last, 'BYSCORE', 'LIMIT', 0, PAGE_SIZE, 'WITHSCORES')
  for index = 1, #changes, 2 do
    -- One tenant's damaged keys must not hold up the months of all the others.
    local succeeded, is_finished = pcall(count_tenant, changes[index])
    if succeeded and not is_finished then
      return false
    end
    counted = tonumber(changes[index + 1])
    if budget <= 0 then
      return false
    end
  end
  return #changes < 2 * PAGE_SIZE
end

-- Stores a number in the state, unless the state has it already, so that an idle ledger gets no writes.
local function store_in_state(field, number)
  if number and tonumber(state[field]) ~= number then
    call('HSET', STATE_KEY, field, format_integer(number))
  end
end

-- After a rollback, the first release may have run alone for longer than it keeps days.
local last_dropped_day = server_today - math.max(today - first_kept_day, 1) - 1
if is_behind and updated_on and updated_on <= last_dropped_day then
  call('HSET', GAPS_KEY, format_integer(updated_on), format_integer(last_dropped_day))
end

local is_up_to_date = not is_behind or count_changed_tenants()
if is_up_to_date then
  counted = sequence
  store_in_state('months_day', server_today)
end
store_in_state('months_sequence', counted)
store_in_state('oldest_day', oldest_day)
return { is_up_to_date and 1 or 0, state.origin or '', oldest_day or false, call('HGETALL', GAPS_KEY) }
