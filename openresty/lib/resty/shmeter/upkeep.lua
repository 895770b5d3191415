-- The timer that each worker runs for each of its zones, once a second.
--
-- The timer tries again to open a zone that could not be opened, tidies up after a reload that has changed a metric,
-- follows changes to the conf of `shmeter`, and forwards the shared library's log lines. In a worker that has served
-- a scrape, the timer also *reclaims*: it frees the space of expired and deleted series. The library lets only one
-- process at a time do that, and no worker at all while `shmeter` runs on the zone.

local ffi = require("ffi")
local library = require("resty.shmeter.library")

local C = library.C

ffi.cdef("int access(const char *path, int mode);")

local INTERVAL_SECONDS = 1
-- The pause between two steps of reclaim, in which the worker serves requests. nginx has no shorter timer.
local PAUSE_SECONDS = 0.001
-- If a pass has to wait this many times in a row for another process, the rest is left for the next interval.
local MAX_WAITS = 20
local ERROR_LOG_SECONDS = 10
-- The mode in which `access` only checks that a file exists.
local F_OK = 0

-- Logs an error, unless one has been logged lately for `zone`.
local function log_error(zone, ...)
    if ngx.now() >= zone.next_log then
        zone.next_log = ngx.now() + ERROR_LOG_SECONDS
        ngx.log(ngx.ERR, "shmeter: ", ...)
    end
end

local function log_failure(zone, task)
    log_error(zone, "cannot ", task, ": ", library.last_error())
end

-- Makes one pass over the zone, in short steps.
local function reclaim(zone)
    local waits = 0
    while waits < MAX_WAITS and not ngx.worker.exiting() do
        local status = C.shmeter_zone_reclaim_step(zone.handle)
        if status == C.SHMETER_RECLAIM_STATUS_DONE then
            return
        elseif status == C.SHMETER_RECLAIM_STATUS_FAILED then
            log_failure(zone, "reclaim")
            return
        end
        waits = status == C.SHMETER_RECLAIM_STATUS_WAITING and waits + 1 or 0
        ngx.sleep(PAUSE_SECONDS)
    end
end

local function maintain(zone)
    if not zone:open() then
        return
    end
    if ffi.C.access(zone.path, F_OK) ~= 0 then
        log_error(zone, "the zone ", zone.path, " has been removed, so its counts will be lost at the next reload")
    end
    if not C.shmeter_zone_settle_declarations(zone.handle) then
        log_failure(zone, "list the metrics")
    end
    for _, refresh in ipairs(zone.refreshers) do
        if not refresh() then
            log_failure(zone, "look up what shmeter has declared")
        end
    end
    if zone.serves_scrapes then
        reclaim(zone)
    end
end

-- `is_exiting` is true for the last call, which nginx makes as soon as the worker has been told to exit.
local function on_timer(is_exiting, zone)
    -- A pass over a very large zone can take longer than the interval.
    if not is_exiting and not zone.is_in_upkeep then
        zone.is_in_upkeep = true
        maintain(zone)
        zone.is_in_upkeep = false
    end
    -- An old worker can stay for as long as its requests do, and must not keep its successor from reclaiming.
    if ngx.worker.exiting() and zone.handle then
        C.shmeter_zone_stop_reclaiming(zone.handle)
    end
    library.forward_log()
end

local upkeep = {}

-- Starts the timer of `zone` in this worker, unless the timer is running.
function upkeep.start(zone)
    if zone.has_timer or ngx.worker.exiting() then
        return
    end
    local is_started, cause = ngx.timer.every(INTERVAL_SECONDS, on_timer, zone)
    if not is_started then
        ngx.log(ngx.ERR, "shmeter: cannot start the timer of the zone ", zone.path, ": ", cause)
    end
    zone.has_timer = is_started
end

-- Lets this worker reclaim `zone`, starting now.
function upkeep.note_scrape(zone)
    upkeep.start(zone)
    if not zone.serves_scrapes then
        zone.serves_scrapes = true
        -- If this timer cannot be started, the regular timer begins the work within a second.
        ngx.timer.at(0, on_timer, zone)
    end
end

return upkeep
