-- Reads a zone's metrics as Prometheus text.
--
-- The shared library renders the text in parts, and says when it has had the worker for long enough. The scrape then
-- sleeps, so that the worker's other requests go on.

local ffi = require("ffi")
local library = require("resty.shmeter.library")
local upkeep = require("resty.shmeter.upkeep")

local C = library.C

-- nginx has no shorter timer. Without OpenResty's patches, a sleep of 0 does not let nginx poll its sockets.
local PAUSE_SECONDS = 0.001
local GARBAGE_STEP_KILOBYTES = 512

-- The phases in which Lua code may sleep. In any other, a scrape runs without a pause.
local PHASES_THAT_YIELD = {
    server_rewrite = true,
    rewrite = true,
    access = true,
    content = true,
    preread = true,
    timer = true,
}

-- Passes each part of a scrape to `consume`, until `consume` returns false. A part consists of whole lines.
-- Returns true, or nil and the cause of a failure.
local function for_each_part(zone, consume)
    local zone_handle, cause = zone:open()
    if not zone_handle then
        return nil, cause
    end
    upkeep.note_scrape(zone)

    -- If the request is aborted during a pause, the garbage collector frees the scrape.
    local handle
    handle, cause = library.own(C.shmeter_scrape_new(zone_handle), C.shmeter_scrape_free)
    if not handle then
        return nil, cause
    end

    local may_sleep = PHASES_THAT_YIELD[ngx.get_phase()]
    local part = ffi.new("ShmeterText")
    repeat
        local status = C.shmeter_scrape_next(handle, part)
        if status == C.SHMETER_SCRAPE_STATUS_FAILED then
            cause = library.last_error()
            break
        end
        local wants_more = part.length == 0 or consume(library.from_text(part))
        if status == C.SHMETER_SCRAPE_STATUS_PAUSE and may_sleep then
            ngx.sleep(PAUSE_SECONDS)
        end
    until status == C.SHMETER_SCRAPE_STATUS_DONE or not wants_more

    -- The garbage collector does not know how much memory the scrape holds, and so might leave it for a long time.
    C.shmeter_scrape_free(ffi.gc(handle, nil))
    if cause then
        return nil, cause
    end
    return true
end

-- Frees the strings that a large scrape has left, which an idle worker would otherwise keep for a long time. Each
-- step ends after a bounded amount of work, or else at the end of a cycle. The second step frees what the cycle that
-- was under way had already kept.
local function free_parts()
    collectgarbage("step", GARBAGE_STEP_KILOBYTES)
    collectgarbage("step", GARBAGE_STEP_KILOBYTES)
end

-- Sends `text` to the client, and returns whether the client still wants the response.
local function send(text)
    if not ngx.print(text) then
        return false
    end
    -- Waiting for a slow client keeps the whole scrape from piling up in the worker's memory. If the client has gone,
    -- the next print fails.
    ngx.flush(true)
    return true
end

local scrape = {}

-- Sends the metrics of `zone` as the response to the current request.
function scrape.respond(zone)
    if not ngx.headers_sent then
        ngx.header.content_type = "text/plain"
    end
    local part_count = 0
    local is_complete, cause = for_each_part(zone, function(text)
        part_count = part_count + 1
        return send(text)
    end)
    if part_count > 1 then
        free_parts()
    end
    if not is_complete then
        ngx.log(ngx.ERR, "shmeter: cannot scrape: ", cause)
        -- Once the status has been sent, only a broken connection can tell Prometheus that the scrape has failed.
        ngx.exit(ngx.headers_sent and ngx.ERROR or ngx.HTTP_INTERNAL_SERVER_ERROR)
    end
end

-- Returns the metrics of `zone` as an array of lines, each with its newline. Throws an error on failure.
function scrape.lines(zone)
    local lines = {}
    local count = 0
    local is_complete, cause = for_each_part(zone, function(text)
        local line_start = 1
        while line_start <= #text do
            local line_end = text:find("\n", line_start, true) or #text
            count = count + 1
            lines[count] = text:sub(line_start, line_end)
            line_start = line_end + 1
        end
        return true
    end)
    if not is_complete then
        error("shmeter: cannot scrape: " .. cause, 0)
    end
    return lines
end

return scrape
