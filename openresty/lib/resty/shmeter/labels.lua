-- Passes a write's label values to the shared library, without copying the strings or making garbage.
--
-- Every write uses the one C array `labels.values`. A *loader* points the array's elements at the strings in a Lua
-- table. The caller then passes the array to the library at once, with nothing in between that could write a metric.

local ffi = require("ffi")
-- Loading the library declares the type ShmeterText.
require("resty.shmeter.library")

-- The most labels that a metric may have.
local MAX_LABELS = 32

local values = ffi.new("ShmeterText[?]", MAX_LABELS)

-- The strings that `values` points into. Without these references, the garbage collector could free a string between
-- the loader and the call.
local strings = {}

-- Returns the text of a label value that is not a string, or nil if the value is missing.
local function to_string(value)
    if type(value) == "nil" then
        return nil
    end
    -- A `__tostring` method can return anything.
    local text = tostring(value)
    return type(text) == "string" and text or nil
end

-- A loader is generated for each number of labels, so that it has no loop. LuaJIT often gives up on compiling a
-- function with a short loop, and its interpreter is several times slower at FFI calls.
--
-- Each line with a `$` is repeated for every label, with the label's position in place of the `$`. All the values
-- are converted before any is stored, because a conversion can run a `__tostring` method, which might write a metric.
local LOADER_TEMPLATE = [[
local values, strings, to_string, type = ...
local element$ = values[$ - 1]
return function(given)
    if type(given) ~= "table" or type(given[COUNT + 1]) ~= "nil" then return false end
    local value$ = given[$]
    if type(value$) ~= "string" then value$ = to_string(value$) end
    if not value$ then return false end
    strings[$], element$.data, element$.length = value$, value$, #value$
    return true
end
]]

local function generate_loader(count)
    local source = LOADER_TEMPLATE:gsub("COUNT", count):gsub("[^\n]*%$[^\n]*\n", function(line)
        local copies = {}
        for position = 1, count do
            copies[position] = line:gsub("%$", position)
        end
        return table.concat(copies)
    end)
    return assert(loadstring(source, "=shmeter label loader"))(values, strings, to_string, type)
end

local function load_no_values(given)
    return not given or (type(given) == "table" and type(given[1]) == "nil")
end

local loaders = { [0] = load_no_values }

local labels = { values = values }

-- Returns the loader for a metric with `count` labels, of which there may be up to 32.
--
-- The loader takes the table of label values, and returns whether the table has exactly `count` values.
function labels.loader(count)
    assert(count <= MAX_LABELS)
    if not loaders[count] then
        loaders[count] = generate_loader(count)
    end
    return loaders[count]
end

-- Says why a loader has refused `given`, for a metric whose labels are called `names`. The values themselves are
-- left out, because they may come from a client.
function labels.explain_refusal(names, given)
    if given and type(given) ~= "table" then
        return "the label values must be a table, not a " .. type(given)
    end
    local count = given and table.maxn(given) or 0
    if count > #names or count == 0 then
        return string.format("the metric has %d labels, but the call has %d label values", #names, count)
    end
    for position, name in ipairs(names) do
        if type(given[position]) == "nil" then
            return string.format("the value of the label %q is nil or missing", name)
        end
    end
    return "a label value cannot be converted to a string"
end

return labels
