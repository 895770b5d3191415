//! Starts nginx with a counter, a histogram and a gauge in Lua. The same conf runs under shmeter's Lua module and
//! under api7/nginx-lua-prometheus. `openresty.lua` has the Lua code.
//!
//! The `plain` address is a proxy. The `metrics` address has these paths:
//!
//! | Path | Answer |
//! |---|---|
//! | `/metrics` | `collect()` |
//! | `/fill?series=N` | Nothing, once N *idle* series of the counter have been written, which no request writes |
//! | `/loop?series=N` | The nanoseconds of CPU time per `inc`, in a loop over N series |
//! | `/ping` | Nothing, at once |

use std::net::SocketAddr;
use std::path::Path;

use super::nginx::{self, LOAD_LUA_MODULE};
use super::process::{Addresses, Server};

/// What `require("prometheus")` loads.
#[derive(Clone, Copy)]
pub enum Library<'a> {
    /// This checkout's Lua files, with the `libshmeter_ffi.so` at this path.
    Shmeter(&'a Path),
    /// A checkout of api7/nginx-lua-prometheus.
    Api7(&'a Path),
}

impl Library<'_> {
    pub fn name(self) -> &'static str {
        match self {
            Library::Shmeter(_) => "shmeter",
            Library::Api7(_) => "nginx-lua-prometheus",
        }
    }
}

/// How nginx is set up.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub library: Library<'a>,
    pub workers: usize,
    /// How long the series of the counter may be idle, where 0 is for ever.
    pub expire_seconds: f64,
    /// The function of `openresty.lua` that the log phase of each proxied request calls.
    pub log_phase: &'a str,
}

impl Settings<'_> {
    /// One worker, whose requests write the three metrics. The counter has an expiry that no benchmark reaches.
    pub fn new(library: Library<'_>) -> Settings<'_> {
        Settings { library, workers: 1, expire_seconds: 3600.0, log_phase: "write_three_metrics" }
    }
}

/// Starts an nginx that passes requests on to `upstream`.
pub fn start(upstream: SocketAddr, settings: Settings<'_>) -> Server {
    let Settings { library, workers, expire_seconds, log_phase } = settings;
    let crate_folder = env!("CARGO_MANIFEST_DIR");
    let paths = match library {
        Library::Shmeter(shared_library) => format!(
            "lua_package_path '{crate_folder}/../openresty/lib/?.lua;;'; lua_package_cpath '{};;';",
            shared_library.display()
        ),
        Library::Api7(checkout) => format!("lua_package_path '{}/?.lua;;';", checkout.display()),
    };
    let addresses = Addresses::free();
    let Addresses { plain, metrics, .. } = addresses;
    let http = format!(
        "{paths}
        lua_shared_dict metrics 128m;
        init_worker_by_lua_block {{
            work = loadfile('{crate_folder}/benches/proxies/servers/openresty.lua')({expire_seconds})
        }}
        upstream app {{
            server {upstream};
            keepalive 128;
            keepalive_requests 1000000000;
        }}
        server {{
            listen {plain} reuseport;
            location / {{
                proxy_pass http://app;
                proxy_http_version 1.1;
                proxy_set_header Connection '';
                log_by_lua_block {{ work.{log_phase}() }}
            }}
        }}
        server {{
            listen {metrics};
            location = /metrics {{ content_by_lua_block {{ work.collect() }} }}
            location = /fill {{ content_by_lua_block {{ work.fill(tonumber(ngx.var.arg_series)) }} }}
            location = /loop {{ content_by_lua_block {{ ngx.print(work.loop(tonumber(ngx.var.arg_series))) }} }}
            location = /ping {{ return 204; }}
        }}"
    );
    // Under a master that is root, the workers stay root, so that they can read the checkout. nginx ignores the
    // directive otherwise.
    let main = format!("{LOAD_LUA_MODULE} user root; worker_processes {workers};");
    nginx::start(&main, &http, addresses)
}
