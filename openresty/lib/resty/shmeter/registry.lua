-- A registry declares metrics in a zone, under one prefix, and counts the errors of those metrics in a counter.
--
-- A metric can be declared before its zone is open, as in init_by_lua. The declaration is checked at once, and
-- reaches the zone when the worker opens the zone.

local library = require("resty.shmeter.library")
local metric = require("resty.shmeter.metric")
local spec = require("resty.shmeter.spec")

local C = library.C

local DEFAULT_ERROR_METRIC_NAME = "nginx_metric_errors_total"
local ERROR_METRIC_HELP = "Calls to metrics that were refused, dropped or sent to an overflow series."

local Registry = {}
Registry.__index = Registry

-- Checks a declaration, and returns the metric. Returns nil and the cause if the declaration is refused.
local function try_declare(registry, kind, name, settings)
    if type(name) ~= "string" then
        return nil, "a metric's name must be a string, not a value of the type " .. type(name)
    end
    -- The library checks the whole name, in which a prefix would hide these two mistakes.
    if name == "" or name:find("^%d") then
        return nil, string.format("metric %q: a metric's name must not be empty or start with a digit", name)
    end
    if registry.metrics[name] then
        return nil, string.format("metric %q: it has been declared already", name)
    end
    local checked, problem = spec.build(kind, registry.prefix .. name, settings)
    if not checked then
        return nil, problem
    end

    local new_metric = metric.new(registry, kind, name, checked.label_names)
    registry.zone:when_open(function(zone_handle)
        -- This is nil while the error metric itself is being declared.
        local error_total = registry.errors and registry.errors.handle or nil
        local handle = C.shmeter_metric_declare(zone_handle, checked.struct, error_total)
        handle, problem = library.own(handle, C.shmeter_metric_free)
        if handle then
            new_metric.handle = handle
        else
            -- The caller still gets its metric, so that its requests do not fail. The writes count as errors.
            registry:log_error(problem)
        end
    end)
    registry.metrics[name] = new_metric
    return new_metric
end

-- Returns a registry for `zone`, or throws an error. `options` may have `prefix` and `error_metric_name`.
function Registry.new(zone, options)
    local registry = setmetatable({
        zone = zone,
        prefix = options.prefix or "",
        error_metric_name = options.error_metric_name or DEFAULT_ERROR_METRIC_NAME,
        -- The metrics, by their names without the prefix.
        metrics = {},
        -- How many errors have happened while the zone could not be opened.
        uncounted_errors = 0,
    }, Registry)

    local settings = { help = ERROR_METRIC_HELP, starts_at_zero = true }
    local errors, problem = try_declare(registry, "counter", registry.error_metric_name, settings)
    if not errors then
        error("cannot declare the error metric: " .. problem, 0)
    end
    registry.errors = errors
    zone:when_open(function()
        if errors.handle then
            errors:inc(registry.uncounted_errors)
        end
    end)
    return registry
end

-- Declares a metric whose `kind` is "counter", "gauge" or "histogram". `spec.build` lists the settings.
-- If the declaration is refused, this logs and counts an error, and returns nil.
function Registry:declare(kind, name, settings)
    local new_metric, problem = try_declare(self, kind, name, settings)
    if not new_metric then
        self:log_error(problem)
    end
    return new_metric
end

-- Gives `target` a `handle` to something that `shmeter` may declare too, such as a flow, once the zone is open.
--
-- `open` takes the pointer to the ShmeterZone, and returns the handle. `refresh` and `free` are the library's
-- functions for such a handle. The zone's timer calls `refresh`.
function Registry:attach(target, open, refresh, free)
    target.handle = false
    self.zone:when_open(function(zone_handle)
        local handle, problem = library.own(open(zone_handle), free)
        if not handle then
            self:log_error(problem)
            return
        end
        target.handle = handle
        table.insert(self.zone.refreshers, function()
            return refresh(handle)
        end)
    end)
end

-- Logs an error, whose text is all the arguments joined together, and counts the error.
function Registry:log_error(...)
    ngx.log(ngx.ERR, ...)
    if self.errors then
        self.errors:inc()
    end
end

-- Calls `write` once `target`, such as a metric of this registry, is in the zone. If the zone cannot be opened or has
-- refused `target`, the write is dropped and counted as an error. That cause has been logged already.
function Registry:write_when_open(target, write)
    if ngx.get_phase() == "init" then
        self.zone:run_in_one_worker(function()
            self:write_when_open(target, write)
        end)
        return
    end

    self.zone:open()
    if target.handle then
        write()
    elseif self.errors.handle then
        self.errors:inc()
    else
        self.uncounted_errors = self.uncounted_errors + 1
    end
end

return Registry
