-- Turns the arguments of a metric's declaration into the C struct ShmeterSpec, and checks them.

local ffi = require("ffi")
local library = require("resty.shmeter.library")

local C = library.C

local KINDS = {
    counter = C.SHMETER_KIND_COUNTER,
    gauge = C.SHMETER_KIND_GAUGE,
    histogram = C.SHMETER_KIND_HISTOGRAM,
}
-- Limits that keep a number within its field of the struct.
local MAX_SECONDS = 1e12
local MAX_SERIES = 2 ^ 32 - 1

-- Refuses the declaration. `spec.build` catches the error.
local function refuse(format, ...)
    error(string.format(format, ...), 0)
end

-- Returns a copy of `list`, which must be nil or an array of values of the type `element_type`.
local function copy_list(list, element_type, subject)
    if list and type(list) ~= "table" then
        refuse("%s must be a table, not a %s", subject, type(list))
    end
    local copy = {}
    for position, element in ipairs(list or {}) do
        if type(element) ~= element_type then
            refuse("%s must be %ss, not %ss", subject, element_type, type(element))
        end
        copy[position] = element
    end
    return copy
end

-- Returns the setting called `name`, which must be a number from 0 to `maximum`. The default is 0, which means "off".
local function read_number(settings, name, maximum)
    local number = tonumber(settings[name] or 0)
    local is_in_range = number and number >= 0 and number <= maximum
    if not is_in_range then
        refuse("%s must be a number from 0 to %.0f", name, maximum)
    end
    return number
end

-- Returns the `le` label of each of `bounds`, which ascend.
--
-- nginx-lua-prometheus rounds a bound to six decimal places, and prints the result as Lua does. Its labels are kept,
-- unless the rounding would turn a bound into zero or into its neighbour.
local function spell_bounds(bounds)
    local rounded = {}
    local exact = {}
    local is_rounding_safe = true
    for position, bound in ipairs(bounds) do
        exact[position] = tostring(bound)
        rounded[position] = tostring(tonumber(string.format("%.6f", bound)))
        local becomes_zero = bound ~= 0 and tonumber(rounded[position]) == 0
        if becomes_zero or rounded[position] == rounded[position - 1] then
            is_rounding_safe = false
        end
    end
    return is_rounding_safe and rounded or exact
end

-- Stores `value` in the table `references`, so that the value lives as long as that table, and returns the value.
local function keep(references, value)
    references[#references + 1] = value
    return value
end

-- Returns a C array of ShmeterText for `strings`, and the array's length.
local function to_texts(strings, references)
    local texts = keep(references, ffi.new("ShmeterText[?]", #strings))
    for position, value in ipairs(strings) do
        texts[position - 1] = library.to_text(keep(references, value))
    end
    return texts, #strings
end

-- Returns a C array of ShmeterBucket for `given_bounds`, and the array's length.
local function to_buckets(given_bounds, references)
    local bounds = copy_list(given_bounds, "number", "the buckets")
    if given_bounds and #bounds == 0 then
        refuse("a histogram needs at least one bucket")
    end
    table.sort(bounds)
    local buckets = keep(references, ffi.new("ShmeterBucket[?]", #bounds))
    for position, label in ipairs(spell_bounds(bounds)) do
        buckets[position - 1].bound = bounds[position]
        buckets[position - 1].label = library.to_text(keep(references, label))
    end
    return buckets, #bounds
end

local function build(kind, name, settings)
    local label_names = copy_list(settings.labels, "string", "the label names")
    for _, label_name in ipairs(label_names) do
        if label_name == "le" then
            refuse('the label "le" is reserved for a histogram\'s buckets')
        end
    end

    local references = {}
    local struct = ffi.new("ShmeterSpec")
    struct.kind = KINDS[kind]
    struct.name = library.to_text(keep(references, name))
    struct.help = library.to_text(keep(references, tostring(settings.help or "")))
    struct.labels, struct.label_count = to_texts(label_names, references)
    local kept_labels = copy_list(settings.keep, "string", "the labels to keep")
    struct.kept_labels, struct.kept_label_count = to_texts(kept_labels, references)
    struct.buckets, struct.bucket_count = to_buckets(settings.buckets, references)
    struct.expire_milliseconds = math.ceil(read_number(settings, "expire", MAX_SECONDS) * 1000)
    struct.flush_milliseconds = math.ceil(read_number(settings, "flush", MAX_SECONDS) * 1000)
    struct.max_series = math.ceil(read_number(settings, "max_series", MAX_SERIES))
    struct.is_lazy = not settings.starts_at_zero
    return { struct = struct, references = references, label_names = label_names }
end

local spec = {}

-- Describes a metric whose `kind` is "counter", "gauge" or "histogram". Returns nil and the cause if it is invalid.
--
-- `settings` may have `help`, `labels`, `buckets`, `expire` and `flush` in seconds, `max_series`, `keep`, and
-- `starts_at_zero`, which shows a metric without labels before its first write.
--
-- The result has the ShmeterSpec as `struct`, which is valid for as long as the result lives, and `label_names`.
function spec.build(kind, name, settings)
    local is_built, result = pcall(build, kind, name, settings)
    if not is_built then
        return nil, string.format("metric %q: %s", name, result)
    end
    if not C.shmeter_spec_check(result.struct) then
        return nil, library.last_error()
    end
    return result
end

return spec
