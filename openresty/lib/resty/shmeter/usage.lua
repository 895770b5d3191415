-- Flows, which meter usage by tenant, and quotas, which cap a flow.
--
-- Like a metric's, these methods are on the path of every request: they stay within what LuaJIT can compile, make no
-- garbage, and throw no error. A call that cannot be made is logged, and counted in the registry's error metric.

local ffi = require("ffi")
local labels = require("resty.shmeter.labels")
local library = require("resty.shmeter.library")

local C = library.C
local tonumber = tonumber
local NO_LIMIT = math.huge
-- The largest amount that a flow takes. Above it, a Lua number no longer holds every whole number.
local MAX_AMOUNT = 2 ^ 53 - 1

-- A ShmeterAccount is two texts, so it can be passed as the values of two labels are.
local account = ffi.cast("const ShmeterAccount *", labels.values)
local load_two_values = labels.loader(2)
local account_names = { "", "" }
local allowance = ffi.new("ShmeterAllowance")

local BAD_ACCOUNT = "the tenant and the resource must each be a string, a number or nil"

local function is_name(value)
    return type(value) == "string" or type(value) == "number"
end

-- Points `account` at a tenant and a resource, of which a missing one is empty. Returns false if either is of a wrong
-- type, such as the table that nginx gives for a repeated header.
local function load_account(tenant, resource)
    tenant = tenant or ""
    resource = resource or ""
    if not is_name(tenant) or not is_name(resource) then
        return false
    end
    account_names[1] = tenant
    account_names[2] = resource
    return load_two_values(account_names)
end

-- Returns `value` as a number if it is a whole number from 0 to `maximum`, or the text of one. Otherwise returns nil.
local function to_whole_number(value, maximum)
    local number = tonumber(value)
    if number and number >= 0 and number <= maximum and number == math.floor(number) then
        return number
    end
    return nil
end

-- Logs and counts a problem with a flow or a quota. Returns nil and the message.
local function report(subject, problem)
    local message = subject.description .. ": " .. problem
    subject.registry:log_error(message)
    return nil, message
end

local Flow = {}

-- This is apart from `Flow:add`, because LuaJIT cannot compile the return from a function that may create a closure.
local function add_later(flow, tenant, resource, amount)
    flow.registry:write_when_open(flow, function()
        flow:add(tenant, resource, amount)
    end)
end

-- Adds `amount` to what a tenant's resource has used today. Nothing is metered if the tenant is nil or empty.
function Flow:add(tenant, resource, amount)
    local whole_amount = to_whole_number(amount, MAX_AMOUNT)
    if not whole_amount then
        report(self, "the amount must be a whole number from 0 to 2^53 - 1")
    elseif not load_account(tenant, resource) then
        report(self, BAD_ACCOUNT)
    elseif self.handle then
        C.shmeter_flow_add(self.handle, account, whole_amount)
    else
        add_later(self, tenant, resource, whole_amount)
    end
end

local Quota = {}

-- Asks `operation`, a function of the shared library, whether a tenant is within `limit`.
local function decide(quota, operation, tenant, resource, limit)
    local number = limit == "off" and NO_LIMIT or to_whole_number(limit, NO_LIMIT)
    if not number then
        return report(quota, 'the limit must be a whole number or "off"')
    end
    if not quota.handle then
        local _, cause = quota.registry.zone:open()
        if not quota.handle then
            return report(quota, cause or "the zone has no room for the quota's metric")
        end
    end
    if not load_account(tenant, resource) then
        return report(quota, BAD_ACCOUNT)
    end
    if not operation(quota.handle, account, number, allowance) then
        return report(quota, library.last_error())
    end
    return allowance.is_allowed, allowance.remaining, allowance.seconds_left, allowance.period_seconds
end

local check = C.shmeter_quota_check
local consume = C.shmeter_quota_consume

-- Returns whether `tenant` has used less than `limit`, what is left of the limit, the seconds until the period ends,
-- and the period's length in seconds. Returns nil and the cause if that cannot be known. This uses nothing up.
function Quota:check(tenant, limit)
    return decide(self, check, tenant, nil, limit)
end

-- Like `check`, but also adds 1 to the quota's flow if the tenant is allowed, in one step that cannot race.
function Quota:consume(tenant, limit, resource)
    return decide(self, consume, tenant, resource, limit)
end

local FLOW = {
    noun = "flow",
    metatable = { __index = Flow },
    check_name = C.shmeter_flow_check_name,
    open = C.shmeter_flow_open,
    refresh = C.shmeter_flow_refresh,
    free = C.shmeter_flow_free,
}

local QUOTA = {
    noun = "quota",
    metatable = { __index = Quota },
    check_name = C.shmeter_quota_check_name,
    open = C.shmeter_quota_open,
    refresh = C.shmeter_quota_refresh,
    free = C.shmeter_quota_free,
}

-- Returns a flow or a quota, for a `kind` of FLOW or QUOTA. Throws an error if `name` is invalid.
local function new(kind, registry, name)
    if type(name) ~= "string" then
        error(string.format("a %s's name must be a string, not a value of the type %s", kind.noun, type(name)), 0)
    end
    if not kind.check_name(library.to_text(name)) then
        error(library.last_error(), 0)
    end
    local object = { registry = registry, description = string.format("%s %q", kind.noun, name) }
    local function open(zone_handle)
        return kind.open(zone_handle, library.to_text(name))
    end
    registry:attach(object, open, kind.refresh, kind.free)
    return setmetatable(object, kind.metatable)
end

local usage = {}

-- Returns the flow called `name` in the zone of `registry`.
function usage.new_flow(registry, name)
    return new(FLOW, registry, name)
end

-- Returns the quota called `name` in the zone of `registry`.
function usage.new_quota(registry, name)
    return new(QUOTA, registry, name)
end

return usage
