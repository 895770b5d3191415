-- shmeter's own API for OpenResty: metrics, usage, quotas, and the built-in metrics about nginx's requests.
-- docs/reference/resty-shmeter.md describes each call.

local Traffic = require("resty.shmeter.traffic")
local Zone = require("resty.shmeter.zone")
local exporter = require("resty.shmeter.exporter")
local usage = require("resty.shmeter.usage")

local Shmeter = exporter.new_methods()
local METATABLE = { __index = Shmeter }

-- The results of `open` in this process, by their zones.
local opened = {}

-- Returns the flow called `name`, through which usage is metered. Throws an error if the name is invalid.
function Shmeter:flow(name)
    local flow = self._flows[name]
    if not flow then
        flow = usage.new_flow(self._registry, name)
        self._flows[name] = flow
    end
    return flow
end

-- Returns the quota called `name` in the conf of `shmeter`. Throws an error if the name is invalid.
function Shmeter:quota(name)
    local quota = self._quotas[name]
    if not quota then
        quota = usage.new_quota(self._registry, name)
        self._quotas[name] = quota
    end
    return quota
end

-- Records the current request in the built-in metrics. Call this in the log phase.
--
-- `route` and `upstream` are the values of the labels of those names. Both are optional.
function Shmeter:log_request(route, upstream)
    if not self._traffic then
        self._traffic = Traffic.new(self._registry)
    end
    self._traffic:record(route, upstream)
end

local function find_dict(name)
    local dict = ngx.shared[name]
    if not dict then
        error(string.format("there is no shared dict %q; declare it with lua_shared_dict", tostring(name)), 0)
    end
    return dict
end

local shmeter = {}

-- Returns the object for the zone at `path`, or throws an error if an argument is invalid. A later call with the same
-- path returns the same object, and needs no other argument.
function shmeter.open(path, size, options)
    if options and type(options) ~= "table" then
        error("the options of shmeter.open must be a table, not a " .. type(options), 2)
    end
    local dict = options and options.dict_name and find_dict(options.dict_name)
    local zone = Zone.at(path, size, dict)
    if not opened[zone] then
        local fields = exporter.new_fields(zone, options or {})
        fields._flows = {}
        fields._quotas = {}
        opened[zone] = setmetatable(fields, METATABLE)
    end
    return opened[zone]
end

return shmeter
