-- Builds the Lua module from a checkout, with Cargo. Run this at the top of the checkout:
--
--     luarocks make packaging/lua-resty-shmeter-dev-1.rockspec

rockspec_format = "3.0"
package = "lua-resty-shmeter"
version = "dev-1"
-- `luarocks make` builds the current folder, and fetches nothing.
source = { url = "git+file://." }

description = {
    summary = "Shared-memory Prometheus metrics, usage and quotas for OpenResty",
    detailed = [[
        Provides require("prometheus"), with the API of nginx-lua-prometheus, and require("resty.shmeter").
        Both need nginx's Lua module with LuaJIT.
    ]],
    license = "Apache-2.0",
}
supported_platforms = { "linux" }
dependencies = { "lua == 5.1" }

build = {
    type = "command",
    build_command = "cargo build --release --locked -p shmeter-ffi --target-dir target",
    install = {
        lib = { libshmeter_ffi = "target/release/libshmeter_ffi.so" },
        lua = {
            ["prometheus"] = "openresty/lib/prometheus.lua",
            ["resty.shmeter"] = "openresty/lib/resty/shmeter.lua",
            ["resty.shmeter.cdef"] = "openresty/lib/resty/shmeter/cdef.lua",
            ["resty.shmeter.exporter"] = "openresty/lib/resty/shmeter/exporter.lua",
            ["resty.shmeter.labels"] = "openresty/lib/resty/shmeter/labels.lua",
            ["resty.shmeter.library"] = "openresty/lib/resty/shmeter/library.lua",
            ["resty.shmeter.metric"] = "openresty/lib/resty/shmeter/metric.lua",
            ["resty.shmeter.registry"] = "openresty/lib/resty/shmeter/registry.lua",
            ["resty.shmeter.scrape"] = "openresty/lib/resty/shmeter/scrape.lua",
            ["resty.shmeter.spec"] = "openresty/lib/resty/shmeter/spec.lua",
            ["resty.shmeter.traffic"] = "openresty/lib/resty/shmeter/traffic.lua",
            ["resty.shmeter.upkeep"] = "openresty/lib/resty/shmeter/upkeep.lua",
            ["resty.shmeter.usage"] = "openresty/lib/resty/shmeter/usage.lua",
            ["resty.shmeter.zone"] = "openresty/lib/resty/shmeter/zone.lua",
        },
    },
    copy_directories = {},
}
