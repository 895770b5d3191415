-- The API of nginx-lua-prometheus and of api7's fork of it, with the metrics kept in a shmeter zone.
-- docs/reference/lua-prometheus.md describes each call, and how it differs from those libraries.

local Registry = require("resty.shmeter.registry")
local Zone = require("resty.shmeter.zone")
local scrape = require("resty.shmeter.scrape")

local DEFAULT_DICT_NAME = "prometheus_metrics"

local Prometheus = {}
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
    if options.prefix and type(options.prefix) ~= "string" then
        error("the prefix must be a string, not a " .. type(options.prefix), 3)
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
    local registry = Registry.new(zone, options)
    return setmetatable({
        -- Programs read these fields. APISIX, for one, keeps keys of its own in `dict`.
        dict = dict,
        dict_name = dict_name,
        prefix = registry.prefix,
        error_metric_name = registry.error_metric_name,
        registry = registry.metrics,
        initialized = true,
        zone_path = zone.path,

        _registry = registry,
        _defaults = { max_series = options.max_series, flush = options.flush },
    }, METATABLE)
end

-- Opens the zone in this worker, if `init` was called in init_by_lua. The first use of a metric would do so too, but
-- then a request would have to wait for it.
function Prometheus:init_worker()
    local phase = ngx.get_phase()
    if phase ~= "init_worker" then
        error("prometheus:init_worker must be called in init_worker_by_lua, not in the phase " .. phase, 2)
    end
    self._registry.zone:open()
end

-- `expire_or_settings` is the expiry in seconds, or a table that may have `expire`, `max_series`, `keep` and `flush`.
local function declare(prometheus, kind, name, help, label_names, buckets, expire_or_settings)
    local given = type(expire_or_settings) == "table" and expire_or_settings or { expire = expire_or_settings }
    return prometheus._registry:declare(kind, name, {
        help = help,
        labels = label_names,
        buckets = buckets,
        expire = given.expire,
        keep = given.keep,
        max_series = given.max_series or prometheus._defaults.max_series,
        flush = given.flush or prometheus._defaults.flush,
    })
end

-- Declares a counter. If the declaration is refused, this logs and counts an error, and returns nil.
function Prometheus:counter(name, help, label_names, expire)
    return declare(self, "counter", name, help, label_names, nil, expire)
end

-- Declares a gauge, as `counter` declares a counter.
function Prometheus:gauge(name, help, label_names, expire)
    return declare(self, "gauge", name, help, label_names, nil, expire)
end

-- Declares a histogram, as `counter` declares a counter.
function Prometheus:histogram(name, help, label_names, buckets, expire)
    return declare(self, "histogram", name, help, label_names, buckets, expire)
end

-- Sends all the metrics as the response to the current request.
function Prometheus:collect()
    scrape.respond(self._registry.zone)
end

-- Returns all the metrics as an array of lines, each with its newline.
function Prometheus:metric_data()
    return scrape.lines(self._registry.zone)
end

-- Logs an error, whose text is all the arguments joined together, and counts it in the error metric.
function Prometheus:log_error(...)
    self._registry:log_error(...)
end

-- Logs and counts a failure to give `key` the value `value`.
function Prometheus:log_error_kv(key, value, cause)
    self._registry:log_error("cannot set ", tostring(key), " to ", tostring(value), ": ", tostring(cause))
end

return Prometheus
