-- The API of nginx-lua-prometheus and of api7's fork of it, with the metrics kept in a shmeter zone.
-- docs/reference/lua-prometheus.md describes each call, and how it differs from those libraries.

local Zone = require("resty.shmeter.zone")
local exporter = require("resty.shmeter.exporter")

local DEFAULT_DICT_NAME = "prometheus_metrics"

-- The options of `init`. The last three are those of nginx-lua-prometheus that have no effect here.
local IS_OPTION = {
    prefix = true,
    error_metric_name = true,
    zone_path = true,
    zone_size = true,
    max_series = true,
    flush = true,
    sync_interval = true,
    lookup_max_size = true,
    remove_expired_keys_interval = true,
}

local Prometheus = exporter.new_methods()
local METATABLE = { __index = Prometheus }

-- Returns the second argument of `init` as a table, or throws an error. The argument may be just the prefix.
local function read_options(options)
    if type(options) == "string" then
        return { prefix = options }
    end
    if options and type(options) ~= "table" then
        error("the options of prometheus.init must be a table or a prefix, not a " .. type(options), 3)
    end
    options = options or {}
    for name in pairs(options) do
        -- nginx-lua-prometheus ignores an unknown option, so it cannot be an error here.
        if not IS_OPTION[name] then
            ngx.log(ngx.WARN, string.format("shmeter: prometheus.init ignores the unknown option %q", tostring(name)))
        end
    end
    return options
end

-- Returns the object through which metrics are declared and scraped. The shared dict `dict_name` gives the zone its
-- default path and size.
function Prometheus.init(dict_name, options)
    local phase = ngx.get_phase()
    if phase ~= "init" and phase ~= "init_worker" then
        error("prometheus.init must be called in init_by_lua or init_worker_by_lua, not in the phase " .. phase, 2)
    end
    dict_name = dict_name or DEFAULT_DICT_NAME
    local dict = ngx.shared[dict_name]
    if not dict then
        error(string.format("there is no shared dict %q; declare it with lua_shared_dict", tostring(dict_name)), 2)
    end
    options = read_options(options)

    local zone = Zone.for_dict(dict_name, options.zone_path, options.zone_size)
    local prometheus = exporter.new_fields(zone, options)
    -- Programs read these fields. APISIX, for one, keeps keys of its own in `dict`.
    prometheus.dict = dict
    prometheus.dict_name = dict_name
    prometheus.prefix = prometheus._registry.prefix
    prometheus.error_metric_name = prometheus._registry.error_metric_name
    prometheus.registry = prometheus._registry.metrics
    prometheus.initialized = true
    return setmetatable(prometheus, METATABLE)
end

-- Logs and counts a failure to give `key` the value `value`.
function Prometheus:log_error_kv(key, value, cause)
    self._registry:log_error("cannot set ", tostring(key), " to ", tostring(value), ": ", tostring(cause))
end

return Prometheus
