-- The methods that `require("prometheus")` and `require("resty.shmeter")` have in common: declaring metrics, scraping
-- them, and logging errors.

local Registry = require("resty.shmeter.registry")
local scrape = require("resty.shmeter.scrape")

local Exporter = {}

-- Returns the fields that the methods below need. `options` may have `prefix`, `error_metric_name`, `max_series` and
-- `flush`. Throws an error if one of the first two is invalid.
local function new_fields(zone, options)
    if options.prefix and type(options.prefix) ~= "string" then
        error("the prefix must be a string, not a " .. type(options.prefix), 0)
    end
    return {
        zone_path = zone.path,
        _registry = Registry.new(zone, options),
        _defaults = { max_series = options.max_series, flush = options.flush },
    }
end

-- Opens the zone in this worker, if this object was made in init_by_lua. The first use of a metric would do so too,
-- but then a request would have to wait for it.
function Exporter:init_worker()
    local phase = ngx.get_phase()
    if phase ~= "init_worker" then
        error("init_worker must be called in init_worker_by_lua, not in the phase " .. phase, 2)
    end
    self._registry.zone:open()
end

-- `expire_or_settings` is the expiry in seconds, or a table that may have `expire`, `max_series`, `keep` and `flush`.
local function declare(exporter, kind, name, help, label_names, buckets, expire_or_settings)
    local given = type(expire_or_settings) == "table" and expire_or_settings or { expire = expire_or_settings }
    return exporter._registry:declare(kind, name, {
        help = help,
        labels = label_names,
        buckets = buckets,
        expire = given.expire,
        keep = given.keep,
        max_series = given.max_series or exporter._defaults.max_series,
        flush = given.flush or exporter._defaults.flush,
    })
end

-- Declares a counter. If the declaration is refused, this logs and counts an error, and returns nil.
function Exporter:counter(name, help, label_names, expire)
    return declare(self, "counter", name, help, label_names, nil, expire)
end

-- Declares a gauge, as `counter` declares a counter.
function Exporter:gauge(name, help, label_names, expire)
    return declare(self, "gauge", name, help, label_names, nil, expire)
end

-- Declares a histogram, as `counter` declares a counter.
function Exporter:histogram(name, help, label_names, buckets, expire)
    return declare(self, "histogram", name, help, label_names, buckets, expire)
end

-- Sends all the metrics as the response to the current request.
function Exporter:collect()
    scrape.respond(self._registry.zone)
end

-- Returns all the metrics as an array of lines, each with its newline.
function Exporter:metric_data()
    return scrape.lines(self._registry.zone)
end

-- Logs an error, whose text is all the arguments joined together, and counts it in the error metric.
function Exporter:log_error(...)
    self._registry:log_error(...)
end

-- Returns a new table with the methods above, to which a module adds its own.
local function new_methods()
    local methods = {}
    for name, method in pairs(Exporter) do
        methods[name] = method
    end
    return methods
end

return { new_fields = new_fields, new_methods = new_methods }
