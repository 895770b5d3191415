-- The objects that a program writes to: counters, gauges and histograms.
--
-- The methods that write are on the path of every request. They must stay within what LuaJIT can compile, and must
-- create no table, closure or string unless something is wrong. No method throws an error: a call that cannot be made
-- is logged, and counted in the error metric of the metric's registry.

local labels = require("resty.shmeter.labels")
local C = require("resty.shmeter.library").C

local label_values = labels.values
local tonumber = tonumber
local INFINITY = math.huge

local function report(metric, problem)
    metric.registry:log_error('metric "', metric.name, '": ', problem)
end

local function report_bad_number(metric, value, requirement)
    local description = type(value) == "number" and tostring(value) or "a value of the type " .. type(value)
    report(metric, "needs " .. requirement .. ", not " .. description)
end

-- Makes a call to a metric that is not in a zone yet, because the zone has not been opened. `given_labels` are the
-- call's label values, which are known to be right in number.
local function call_later(metric, given_labels, call)
    -- The caller may reuse its table before the call is made.
    local copy = { unpack(given_labels or {}, 1, metric.label_count) }
    metric.registry:write_when_open(metric, function()
        call(copy)
    end)
end

local write

-- This is apart from `write`, because LuaJIT cannot compile the return from a function that may create a closure.
local function write_later(metric, operation, given_labels, number)
    call_later(metric, given_labels, function(copy)
        write(metric, operation, copy, number)
    end)
end

-- Calls `operation`, a function of the shared library, on the series with the label values `given_labels`.
function write(metric, operation, given_labels, number)
    local handle = metric.handle
    if not metric.load_labels(given_labels) then
        report(metric, labels.explain_refusal(metric.label_names, given_labels))
    elseif handle then
        operation(handle, label_values, metric.label_count, number)
    else
        write_later(metric, operation, given_labels, number)
    end
end

-- Like `write`, for a `value` that has yet to be checked. It may be any finite number, or the text of such a number.
local function write_finite(metric, operation, given_labels, value)
    local number = tonumber(value)
    if number and number > -INFINITY and number < INFINITY then
        write(metric, operation, given_labels, number)
    else
        report_bad_number(metric, value, "a finite number")
    end
end

local function delete_series(handle, values, count)
    C.shmeter_metric_delete(handle, values, count)
end

-- Removes the series with the label values `given_labels`.
local function del(metric, given_labels)
    write(metric, delete_series, given_labels)
end

-- Removes every series of the metric.
local function reset(metric)
    metric.registry:write_when_open(metric, function()
        C.shmeter_metric_reset(metric.handle)
    end)
end

local Counter = { del = del, reset = reset }
local Gauge = { del = del, reset = reset }
local Histogram = { del = del, reset = reset }

local add = C.shmeter_metric_add
local set = C.shmeter_metric_set
local observe = C.shmeter_metric_observe

-- Adds `value`, which is 1 by default, to a series.
function Counter:inc(value, given_labels)
    local amount = tonumber(value or 1)
    if amount and amount >= 0 and amount < INFINITY then
        write(self, add, given_labels, amount)
    else
        report_bad_number(self, value, "a finite number that is not negative")
    end
end

-- Adds `value`, which is 1 by default and may be negative, to a series.
function Gauge:inc(value, given_labels)
    write_finite(self, add, given_labels, value or 1)
end

-- Sets a series to `value`.
function Gauge:set(value, given_labels)
    write_finite(self, set, given_labels, value)
end

-- Records `value` in a series.
function Histogram:observe(value, given_labels)
    write_finite(self, observe, given_labels, value)
end

local METATABLES = {
    counter = { __index = Counter },
    gauge = { __index = Gauge },
    histogram = { __index = Histogram },
}

local metric = {}

-- Returns a metric whose `kind` is "counter", "gauge" or "histogram". `registry` declares the metric in its zone.
function metric.new(registry, kind, name, label_names)
    return setmetatable({
        name = name,
        label_names = label_names,
        label_count = #label_names,
        load_labels = labels.loader(#label_names),
        registry = registry,
        -- The registry replaces this with a pointer to the ShmeterMetric, once it has declared the metric.
        handle = false,
    }, METATABLES[kind])
end

return metric
