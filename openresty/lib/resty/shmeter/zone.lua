-- A zone, which is the shared-memory file that holds the metrics, as one nginx process sees it.
--
-- Only workers open a zone. nginx's master usually runs as root, so a zone that the master created could not be
-- opened by the workers. So whatever init_by_lua asks for is noted, and each worker does that work when it opens the
-- zone. The master therefore holds nothing that a fork, a reload or an upgrade has to pass on.

local ffi = require("ffi")
local library = require("resty.shmeter.library")
local upkeep = require("resty.shmeter.upkeep")

local C = library.C

ffi.cdef("int usleep(unsigned int microseconds);")

local MIN_SIZE = 2 ^ 20
local MAX_SIZE = 64 * 2 ^ 30
local SIZE_UNITS = { [""] = 1, k = 2 ^ 10, m = 2 ^ 20, g = 2 ^ 30 }
local RETRY_SECONDS = 1
-- A zone that still cannot be opened is logged again after this long.
local LOG_SECONDS = 10

-- Keys in the shared dict, through which nginx's processes agree on two things.
local WORKER_USER_KEY = "shmeter:worker_user"
local CONF_COUNT_KEY = "shmeter:conf_count"
local STARTUP_WRITES_KEY = "shmeter:startup_writes:"

-- The zones of this process, by path.
local zones = {}

local Zone = {}
Zone.__index = Zone

-- Returns the bytes in `size`, which is a number or a string such as "10m". Throws an error for any other value.
local function parse_size(size)
    local digits, unit = tostring(size):lower():match("^(%d+)([kmg]?)$")
    local bytes = digits and tonumber(digits) * SIZE_UNITS[unit]
    if not bytes or bytes < MIN_SIZE or bytes > MAX_SIZE then
        error('the size of a zone must be from "1m" to "64g", not ' .. tostring(size), 0)
    end
    return bytes
end

-- Returns the zone at `path`, which is relative to nginx's prefix. This does not open the zone.
--
-- `dict` is a shared dict. It may be nil, unless the zone is written in init_by_lua or used by a privileged agent.
function Zone.at(path, size, dict)
    if type(path) ~= "string" or path == "" then
        error("the path of a zone must be a string that is not empty", 0)
    end
    if path:sub(1, 1) ~= "/" then
        path = ngx.config.prefix() .. path
    end
    local zone = zones[path] or setmetatable({
        path = path,
        size = parse_size(size),
        -- A pointer to the ShmeterZone, once the zone is open.
        handle = nil,
        -- Why the latest attempt to open the zone has failed.
        failure = nil,
        next_attempt = 0,
        next_log = 0,
        -- The functions that wait for the zone to open.
        on_open = {},
        startup_writes = {},
        -- The functions that the timer calls while the zone is open. Each returns false if the library has failed.
        refreshers = {},
        -- Whether this process has served a scrape, and so may reclaim.
        serves_scrapes = false,
    }, Zone)
    zone.dict = zone.dict or dict
    zones[path] = zone
    return zone
end

-- Returns the zone that stands in for the shared dict called `dict_name`. `path` and `size` may be nil.
function Zone.for_dict(dict_name, path, size)
    local dict = ngx.shared[dict_name]
    if not path then
        local prefix = ngx.config.prefix()
        path = library.from_text(C.shmeter_default_zone_path(library.to_text(prefix), library.to_text(dict_name)))
    end
    return Zone.at(path, size or math.max(dict:capacity(), MIN_SIZE), dict)
end

local function is_privileged_agent()
    return C.shmeter_user_id() == 0 and require("ngx.process").type() == "privileged agent"
end

-- Returns the id of the workers' user, or nil if no worker has tried to open the zone.
--
-- This is for OpenResty's privileged agent, which stays root. The agent starts just after the workers and serves no
-- requests, so it can afford to block for up to two seconds.
local function wait_for_worker_user(dict)
    for _ = 1, 200 do
        local user = dict:get(WORKER_USER_KEY)
        if user then
            return user
        end
        ffi.C.usleep(10000)
    end
    return nil
end

-- Opens the zone's file. Returns the handle, or nil and the cause.
local function open_file(zone)
    local is_agent = is_privileged_agent()
    local owner = C.shmeter_user_id()
    if is_agent then
        owner = zone.dict and wait_for_worker_user(zone.dict)
        if not owner then
            return nil, "a privileged agent can use the zone " .. zone.path .. " only after a worker has opened it"
                .. ' with require("prometheus").init()'
        end
    end

    local handle = C.shmeter_zone_open(library.to_text(zone.path), zone.size, owner)
    if zone.dict and not is_agent then
        zone.dict:set(WORKER_USER_KEY, owner)
    end
    return library.own(handle, C.shmeter_zone_free)
end

local function note_failure(zone, cause)
    zone.failure = cause
    zone.next_attempt = ngx.now() + RETRY_SECONDS
    if ngx.now() >= zone.next_log then
        zone.next_log = ngx.now() + LOG_SECONDS
        ngx.log(ngx.ERR, "shmeter: ", cause, "; writes to metrics are dropped until the user with the id ",
            C.shmeter_user_id(), " can open the zone")
    end
end

-- Does the work that has waited for the zone to open.
local function finish_opening(zone)
    local actual_size = tonumber(C.shmeter_zone_size(zone.handle))
    ngx.log(ngx.NOTICE, "shmeter: the metrics are in the zone ", zone.path, ", of ", actual_size, " bytes")
    if actual_size ~= zone.size then
        ngx.log(ngx.WARN, "shmeter: the zone ", zone.path, " is in use, and so keeps its size; to resize it to ",
            zone.size, " bytes, stop all the processes that use it")
    end

    for _, callback in ipairs(zone.on_open) do
        callback(zone.handle)
    end
    zone.on_open = nil

    -- Every worker has a copy of the master's list. Only the first to add the key makes the writes.
    if zone.startup_key and zone.dict:add(zone.startup_key, true) then
        for _, write in ipairs(zone.startup_writes) do
            write()
        end
    end
    zone.startup_writes = nil
end

-- Opens the zone unless it is open, and returns the pointer to its ShmeterZone. Returns nil and the cause if the zone
-- cannot be opened, which has then been logged. After a failure, the next attempt is made no sooner than in a second.
function Zone:open()
    if self.handle then
        return self.handle
    end
    if ngx.get_phase() == "init" then
        return nil, "only nginx's workers open the zone, so it cannot be read in init_by_lua"
    end
    if ngx.now() < self.next_attempt then
        return nil, self.failure
    end

    upkeep.start(self)
    local handle, cause = open_file(self)
    library.forward_log()
    if not handle then
        note_failure(self, cause)
        return nil, cause
    end
    self.handle = handle
    finish_opening(self)
    return handle
end

-- Calls `callback` with the pointer to the ShmeterZone: at once if the zone can be opened now, and otherwise when it
-- has been opened. If this is called in init_by_lua, then every worker calls `callback`.
function Zone:when_open(callback)
    local handle = self:open()
    if handle then
        callback(handle)
    else
        table.insert(self.on_open, callback)
    end
end

-- Has the first worker that opens the zone call `write`. This is for init_by_lua.
function Zone:run_in_one_worker(write)
    if not self.dict then
        error("the zone " .. self.path .. " cannot be written in init_by_lua; use init_worker_by_lua", 0)
    end
    -- The dict outlives a reload, so each loading of the conf needs a key of its own.
    self.startup_key = self.startup_key or STARTUP_WRITES_KEY .. tostring(self.dict:incr(CONF_COUNT_KEY, 1, 0))
    table.insert(self.startup_writes, write)
end

return Zone
