-- Measures what LuaJIT does with the writes that a typical request makes.

local WARM_UP_REQUESTS = 5000
local MEASURED_REQUESTS = 2000

local hot_path = {}

-- Declares metrics with several numbers of labels, and returns a function that writes to them as a log phase would.
local function make_log_phase(prometheus)
    local bytes = prometheus:counter("bytes_total")
    local requests = prometheus:counter("requests_total", nil, { "host", "status" }, 60)
    local latency = prometheus:histogram("latency_seconds", nil, { "host" })
    local connections = prometheus:gauge("connections", nil, { "state" })
    local wide = prometheus:counter("wide_total", nil, { "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l" })

    -- The tables are made once, so that any garbage is the module's.
    local request_labels = { "example.com", 200 }
    local one_label = { "example.com" }
    local wide_labels = { "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12" }
    local hosts = { [0] = "a.example", "b.example", "c.example" }
    return function(number)
        request_labels[1] = hosts[number % 3]
        bytes:inc(number)
        requests:inc(nil, request_labels)
        latency:observe(number / 1000, one_label)
        connections:set("12", one_label)
        connections:inc(-1, one_label)
        wide:inc(1, wide_labels)
    end
end

-- Calls `log_phase` from the interpreter, as nginx does. In a compiled loop, LuaJIT would inline the calls.
local function serve(log_phase, request_count)
    for number = 1, request_count do
        log_phase(number)
    end
end
jit.off(serve)

-- Returns how many of the module's own instructions LuaJIT interprets while it serves some requests.
local function count_interpreted_instructions(log_phase)
    local count = 0
    debug.sethook(function()
        local source = debug.getinfo(2, "S").source
        if source:find("resty/shmeter/", 1, true) or source:find("label loader", 1, true) then
            count = count + 1
        end
    end, "", 1)
    serve(log_phase, 100)
    debug.sethook()
    return count
end

-- Returns how many bytes of garbage some requests make.
local function count_garbage(log_phase)
    collectgarbage("stop")
    serve(log_phase, 1)
    local before = collectgarbage("count")
    serve(log_phase, MEASURED_REQUESTS)
    local after = collectgarbage("count")
    collectgarbage("restart")
    return (after - before) * 1024
end

-- Returns the counts of interpreted instructions without the compiler and with it, and the bytes of garbage.
function hot_path.measure_calls(log_phase)
    jit.off()
    local without_compiler = count_interpreted_instructions(log_phase)
    jit.on()
    serve(log_phase, WARM_UP_REQUESTS)
    local garbage = count_garbage(log_phase)
    return without_compiler, count_interpreted_instructions(log_phase), garbage
end

-- Like `measure_calls`, for writes to metrics.
function hot_path.measure(prometheus)
    return hot_path.measure_calls(make_log_phase(prometheus))
end

return hot_path
