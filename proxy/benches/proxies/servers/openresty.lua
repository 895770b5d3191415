-- The Lua code of the nginx that openresty.rs starts. It is the same under either library.

local expire_seconds = ...

local CALLS_PER_LOOP = 200000
-- Stepping by a prime visits every series, in an order that the CPU cannot prefetch.
local STRIDE = 7919

-- nginx-lua-prometheus ignores `zone_path`.
local prometheus = require("prometheus").init("metrics", { zone_path = "zone" })
local requests = prometheus:counter("requests_total", "Requests.", { "tenant", "status" }, expire_seconds)
local latency = prometheus:histogram("latency_seconds", "Latency.", { "tenant" })
local bytes = prometheus:gauge("response_bytes", "Bytes.", { "tenant" })

local work = {}

-- The baseline, whose cost is taken off that of the other log phases.
function work.read_variables()
    return ngx.var.http_x_tenant, ngx.var.status, tonumber(ngx.var.request_time), tonumber(ngx.var.body_bytes_sent)
end

function work.write_three_metrics()
    local tenant, status, seconds, size = work.read_variables()
    requests:inc(1, { tenant, status })
    latency:observe(seconds, { tenant })
    bytes:set(size, { tenant })
end

function work.collect()
    prometheus:collect()
end

function work.fill(series_count)
    for number = 1, series_count do
        requests:inc(1, { "idle-" .. number, "200" })
    end
end

local tenants = {}

-- Returns the nanoseconds of CPU time per call.
function work.loop(series_count)
    for number = #tenants + 1, series_count do
        tenants[number] = "tenant-" .. number
    end
    local label_values = { "", "200" }
    local began = os.clock()
    for call = 1, CALLS_PER_LOOP do
        label_values[1] = tenants[call * STRIDE % series_count + 1]
        requests:inc(1, label_values)
    end
    return (os.clock() - began) * 1e9 / CALLS_PER_LOOP
end

return work
