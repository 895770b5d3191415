-- Makes seeded random calls to whichever `prometheus` module is on the path, and prints the resulting samples.
-- scripts/compare-lua-prometheus runs this under two libraries, and compares what each prints.

local CALLS_PER_ROUND = 400
local ROUNDS = 5
local SYNC_INTERVAL = 0.002

local LABEL_VALUES = {
    "a", "b", "", "with space", 'a "quote"', "back\\slash", "new\nline", "tab\t", "é€😀", "bad\255byte", "{=,}",
    200, 404, 0.5, -1, 1e15, true, false,
}
-- The sums of these numbers are exact, whatever the order of the additions.
local AMOUNTS = { 0, 1, 2, 7, 0.25, 0.5, 1.5, 2 ^ -8, 1000, 2 ^ 33 }
local BUCKET_LISTS = {
    false,
    { 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, 30000, 60000 },
    { 0.000001, 0.00005, 0.0001, 1 / 3, 1.5, 1e6, 1e15 },
    { -5, -0.5, 0, 0.25, 7 },
}

local function pick(list)
    return list[math.random(#list)]
end

local function declare_metrics(prometheus)
    local metrics = {}
    for number = 1, 18 do
        local kind = pick({ "counter", "gauge", "histogram" })
        local name = kind .. number
        local label_names = { unpack({ "host", "status", "path" }, 1, math.random(0, 3)) }
        local label_count = #label_names
        label_names = label_count > 0 and label_names or nil
        local expire = pick({ 0, 3600 })
        local metric
        if kind == "histogram" then
            metric = prometheus:histogram(name, "Help.", label_names, pick(BUCKET_LISTS) or nil, expire)
        else
            metric = prometheus[kind](prometheus, name, "Help.", label_names, expire)
        end
        metrics[number] = { kind = kind, metric = metric, label_count = label_count, deleted = {} }
    end

    -- Each of these declarations is an error.
    prometheus:gauge(metrics[1].kind .. 1)
    prometheus:counter("not-a-name")
    prometheus:counter("1st")
    prometheus:counter("bad_label", nil, { "not-a-label" })
    prometheus:counter("reserved_label", nil, { "le" })
    return metrics
end

-- Returns label values for a metric. One list in 20 is too short or too long.
local function random_labels(count)
    if math.random(20) == 1 then
        count = math.max(0, count + pick({ -1, 1 }))
    end
    local values = {}
    for position = 1, count do
        values[position] = pick(LABEL_VALUES)
    end
    return count > 0 and values or nil
end

local function series_key(labels)
    local key = ""
    for _, value in ipairs(labels or {}) do
        key = key .. "|" .. tostring(value)
    end
    return key
end

local function make_random_call(target)
    local metric = target.metric
    local labels = random_labels(target.label_count)
    local amount = pick(AMOUNTS) * (math.random(10) == 1 and -1 or 1) + 0
    local choice = math.random(100)
    -- api7's version 1.0.0 leaves a series out of its scrapes if the series is written again after `del`.
    if target.deleted[series_key(labels)] then
        return
    end

    if choice == 1 then
        metric:reset()
    elseif target.kind == "histogram" then
        metric:observe(choice > 4 and amount or nil, labels)
    elseif choice <= 6 then
        metric:del(labels)
        target.deleted[series_key(labels)] = true
    elseif target.kind == "counter" then
        metric:inc(choice > 20 and amount or nil, labels)
    elseif choice <= 50 then
        metric:inc(amount, labels)
    else
        metric:set(choice > 54 and amount or nil, labels)
    end
end

-- Returns the samples in sorted order, with each value spelled in one way.
--
-- Two documented differences are left out: shmeter's built-in metrics, and the buckets that are still 0, which
-- nginx-lua-prometheus does not show.
local function samples(prometheus)
    local lines = {}
    for _, line in ipairs(prometheus:metric_data()) do
        local series, value = line:match("^([^#].*) (%S+)\n$")
        local is_empty_bucket = series and series:find("_bucket{") and tonumber(value) == 0
        if series and not series:find("^shmeter_") and not is_empty_bucket then
            table.insert(lines, string.format("%s %.14g\n", series, tonumber(value) + 0))
        end
    end
    table.sort(lines)
    return table.concat(lines)
end

-- Call this in init_worker_by_lua. It writes the samples to `path`, and then ends the process.
return function(seed, path)
    math.randomseed(seed)
    local options = { prefix = pick({ "", "app_" }), sync_interval = SYNC_INTERVAL, zone_path = "compare.zone" }
    local prometheus = require("prometheus").init("prometheus_metrics", options)
    local metrics = declare_metrics(prometheus)

    ngx.timer.at(0, function()
        local file = assert(io.open(path, "w"))
        for round = 1, ROUNDS do
            for _ = 1, CALLS_PER_ROUND do
                make_random_call(pick(metrics))
            end
            file:write("# round ", round, "\n", samples(prometheus))
        end
        file:close()
        os.exit(0)
    end)
end
