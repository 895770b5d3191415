-- Uses the `prometheus` module in each of the ways that APISIX's exporter does.

local LATENCY_BUCKETS = { 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, 30000, 60000 }

local exporter = {}
local prometheus, metrics

-- The exporter fills one table with the label values of every call.
local shared_values = {}
local function values(...)
    for position = 1, math.max(#shared_values, select("#", ...)) do
        shared_values[position] = select(position, ...)
    end
    return shared_values
end

function exporter.init_worker()
    -- The second argument is just the prefix, and the dict's name has a hyphen.
    prometheus = require("prometheus").init("prometheus-metrics", "apisix_")
    metrics = {
        requests = prometheus:gauge("http_requests_total", "A gauge with a counter's name."),
        etcd_reachable = prometheus:gauge("etcd_reachable", "Not set unless etcd is in use."),
        etcd_indexes = prometheus:gauge("etcd_modify_indexes", "Set from a header.", { "key" }),
        upstream_status = prometheus:gauge("upstream_status", "Expires.", { "name", "ip", "port" }, 600),
        active = prometheus:gauge("llm_active_connections", "Raised and lowered.", { "route" }, nil),
        status = prometheus:counter("http_status", "Expires.", { "code", "route", "consumer" }, 600),
        bandwidth = prometheus:counter("bandwidth", "Never expires.", { "type" }, 0),
        latency = prometheus:histogram("http_latency", "Expires.", { "type" }, LATENCY_BUCKETS, 600),
        tokens = prometheus:counter("llm_prompt_tokens", "A counter.", { "route" }),
        token_sizes = prometheus:histogram("llm_prompt_tokens_dist", "Named after a counter.", { "route" }, { 10 }),
    }
    -- The exporter makes its first scrape here, where it cannot yield, and then scrapes in a timer.
    exporter.first_scrape = table.concat(prometheus:metric_data())
    return prometheus
end

function exporter.log()
    metrics.active:inc(1, values("chat"))
    metrics.status:inc(1, values(ngx.status, "chat", ""))
    metrics.latency:observe(12.5, values("request"))
    metrics.bandwidth:inc(104, values("ingress"))
    metrics.tokens:inc(7, values("chat"))
    metrics.token_sizes:observe(7, values("chat"))
    metrics.active:inc(-1, values("chat"))
    -- A logging plugin declares its metric during its first request.
    metrics.batch = metrics.batch or prometheus:gauge("batch_process_entries", "Declared late.", { "name" })
    metrics.batch:set(3, values("http logger"))
end

-- Scrapes in a timer, and leaves the text in `exporter.cached_scrape`.
function exporter.refresh()
    ngx.timer.at(0, function()
        assert(prometheus.dict:add("publish_lock", true, 10))
        metrics.requests:set(1)
        metrics.etcd_indexes:set("4711", values("x_etcd_index"))
        metrics.upstream_status:set(1, values("/apisix/routes/1", "127.0.0.1", 1980))
        prometheus.dict:delete("publish_lock")
        exporter.cached_scrape = table.concat(prometheus:metric_data())
    end)
end

return exporter
