-- Reads nginx's variables at the end of a request, and passes them to the shared library, which writes shmeter's
-- built-in metrics about requests and upstreams.

local ffi = require("ffi")
local labels = require("resty.shmeter.labels")
local C = require("resty.shmeter.library").C

local var = ngx.var
local tonumber = tonumber

-- Both structs consist of texts, so they can be passed as label values are. Each table below has the struct's fields
-- in their order.
local request = ffi.cast("const ShmeterRequest *", labels.values)
local request_fields = { "", "", "", "" }
local load_request = labels.loader(#request_fields)

local attempts = ffi.cast("const ShmeterAttempts *", labels.values)
local attempt_fields = { "", "", "", "", "" }
local load_attempts = labels.loader(#attempt_fields)

local function record_request(handle, route)
    local seconds = tonumber(var.request_time) or 0
    local bytes_received = tonumber(var.request_length) or 0
    local bytes_sent = tonumber(var.bytes_sent) or 0
    request_fields[1] = var.server_name or ""
    request_fields[2] = route
    -- A malformed request has no method.
    request_fields[3] = var.request_method or ""
    request_fields[4] = var.status or ""
    load_request(request_fields)
    C.shmeter_traffic_record_request(handle, request, seconds, bytes_received, bytes_sent)
end

local function record_attempts(handle, upstream)
    local addresses = var.upstream_addr
    if not addresses then
        return
    end
    attempt_fields[1] = upstream or ""
    attempt_fields[2] = addresses
    attempt_fields[3] = var.upstream_status or ""
    attempt_fields[4] = var.upstream_header_time or ""
    attempt_fields[5] = var.upstream_response_time or ""
    load_attempts(attempt_fields)
    C.shmeter_traffic_record_attempts(handle, attempts)
end

local Traffic = {}
Traffic.__index = Traffic

-- Declares the built-in metrics in the zone of `registry`.
function Traffic.new(registry)
    local traffic = setmetatable({ registry = registry }, Traffic)
    registry:attach(traffic, C.shmeter_traffic_declare, C.shmeter_traffic_refresh, C.shmeter_traffic_free)
    return traffic
end

-- This is apart from `record`, because LuaJIT cannot compile the return from a function that may create a closure.
local function record_once_open(traffic, route, upstream)
    traffic.registry:write_when_open(traffic, function()
        traffic:record(route, upstream)
    end)
end

local function is_optional_string(value)
    return not value or type(value) == "string"
end

-- Records the current request. `route` and `upstream` are strings or nil.
function Traffic:record(route, upstream)
    local handle = self.handle
    if ngx.get_phase() ~= "log" then
        self.registry:log_error("log_request must be called in log_by_lua, not in the phase ", ngx.get_phase())
    elseif not is_optional_string(route) or not is_optional_string(upstream) then
        self.registry:log_error("the route and the upstream of log_request must each be a string or nil")
    elseif not handle then
        record_once_open(self, route, upstream)
    else
        -- Subrequests have a log phase under `log_subrequest on`. As in shmeter's proxy, only their attempts count.
        if not ngx.is_subrequest then
            record_request(handle, route or "")
        end
        record_attempts(handle, upstream)
    end
end

return Traffic
