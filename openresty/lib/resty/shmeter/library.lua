-- Loads the shared library, libshmeter_ffi.so, and converts between Lua's values and those of its C ABI.
-- openresty/include/shmeter.h documents the library's functions.

local ffi = require("ffi")
local cdef = require("resty.shmeter.cdef")

local LIBRARY_NAME = "libshmeter_ffi"

local function load_library()
    local path, places_tried = package.searchpath(LIBRARY_NAME, package.cpath)
    if not path then
        error("cannot find " .. LIBRARY_NAME .. ".so; add its folder to lua_package_cpath, and let nginx's user"
            .. " read the file:" .. places_tried, 0)
    end
    ffi.cdef(cdef.declarations)
    local is_loaded, functions = pcall(ffi.load, path)
    if not is_loaded then
        error("cannot load " .. path .. ": " .. functions, 0)
    end
    -- A process keeps the first library that it has loaded from a path, even after the file has been replaced.
    if functions.shmeter_abi_version() ~= cdef.abi_version then
        error(path .. " is from another release of shmeter than the Lua files; install both from one release,"
            .. " and restart nginx", 0)
    end
    return functions
end

local C = load_library()
local Text = ffi.typeof("ShmeterText")

local library = {
    -- The functions of the ABI.
    C = C,
}

-- Returns a ShmeterText that points into the Lua string `value`. The caller must keep a reference to `value` for as
-- long as the result is in use, or the garbage collector may free the bytes.
function library.to_text(value)
    return Text(value, #value)
end

-- Returns a copy of a ShmeterText as a Lua string.
function library.from_text(text)
    return ffi.string(text.data, text.length)
end

-- Returns the cause of the latest failure of a function of the ABI.
function library.last_error()
    return library.from_text(C.shmeter_last_error())
end

-- Takes the handle that a function has returned, and has the garbage collector call `free` on it. If the function
-- has failed, this returns nil and the cause.
function library.own(handle, free)
    -- A null pointer is not false in Lua, but does equal nil.
    if handle == nil then
        return nil, library.last_error()
    end
    return ffi.gc(handle, free)
end

-- Writes the lines that the library has logged to nginx's error log.
function library.forward_log()
    while true do
        local line = C.shmeter_next_log_line()
        if line.text.length == 0 then
            return
        end
        -- By default nginx logs nothing below the level of an error, and trouble must not go unseen.
        ngx.log(line.is_trouble and ngx.ERR or ngx.NOTICE, "shmeter: ", library.from_text(line.text))
    end
end

return library
