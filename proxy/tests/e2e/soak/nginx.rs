//! An nginx whose Lua code writes to the zone of the soak test's instance.
//!
//! The Lua code writes only to metrics that the instance's conf declares too, because a reload removes any others.

use std::path::Path;

use shmeter_test_kit::{Load, LuaConf, LuaNginx};

use super::testbed::request_target;

const CLIENTS: u32 = 2;

/// The sleep leaves most of the machine to the proxy.
const SERVER: &str = r#"
    location / {
        access_by_lua_block {
            if not shmeter:quota("calls"):check(ngx.var.arg_tenant, 1e12) then return ngx.exit(429) end
        }
        content_by_lua_block {
            ngx.sleep(0.002)
            ngx.header.content_length = 2
            ngx.print("ok")
        }
        log_by_lua_block {
            local tenant = ngx.var.arg_tenant
            lasting:inc(1, {tenant})
            sizes:observe(tonumber(tenant), {tenant})
            brief:inc(1, {ngx.var.arg_id})
            shmeter:flow("requests"):add(tenant, nil, 1)
            shmeter:log_request("lua")
        }
    }"#;

/// A running nginx, which is killed when this value is dropped.
pub(super) struct LuaWriters {
    pub(super) nginx: LuaNginx,
    init_worker: String,
}

impl LuaWriters {
    /// Starts nginx on the zone at `zone`, where an instance must have declared the quota `calls`.
    pub(super) fn start(zone: &Path) -> LuaWriters {
        let zone = zone.display();
        let init_worker = format!(
            r#"shmeter = require("resty.shmeter").open("{zone}", "32m")
            lasting = shmeter:counter("lasting_total", "Requests.", {{"tenant"}}, {{flush = 1}})
            sizes = shmeter:histogram("sizes", "Sizes.", {{"tenant"}}, {{10, 20}}, {{flush = 1}})
            brief = shmeter:counter("brief_total", "Series that soon expire.", {{"id"}}, 0.2)"#
        );
        let writers = LuaWriters { nginx: LuaNginx::prepare(), init_worker };
        writers.nginx.configure(writers.conf());
        // The zone is private to the tests' user. If that is root, the workers must not become `nobody`. For any
        // other user, nginx ignores the directive.
        let status = writers.nginx.command().args(["-g", "user root;"]).status().unwrap();
        assert!(status.success(), "nginx has not started");
        writers
    }

    pub(super) fn start_load(&self) -> Load {
        Load::start(self.nginx.address, CLIENTS, request_target)
    }

    pub(super) fn reload(&self) {
        self.nginx.reload(self.conf());
    }

    fn conf(&self) -> LuaConf<'_> {
        LuaConf { workers: 2, init_worker: &self.init_worker, server: SERVER, ..LuaConf::DEFAULT }
    }
}
