//! Starts nginx with one worker: as a proxy with no metrics, or as a proxy that keeps metrics in Lua.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use super::process::{Addresses, Server};
use super::testbed::Testbed;

/// The directives that load Debian's build of the Lua module.
pub const LOAD_LUA_MODULE: &str = "
    load_module /usr/lib/nginx/modules/ndk_http_module.so;
    load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;";

/// Starts nginx with `main_directives` at the top of its conf and `http_directives` in its `http` block.
///
/// It logs no requests and its keep-alive limits are too high for a benchmark to reach. Its temporary files
/// go in its own folder, because only root may write to the default places.
pub fn start(main_directives: &str, http_directives: &str, addresses: Addresses) -> Server {
    let conf = format!(
        "{main_directives}
        daemon off;
        pid pid;
        error_log stderr;
        events {{ worker_connections 16384; }}
        http {{
            client_body_temp_path temp;
            proxy_temp_path temp;
            fastcgi_temp_path temp;
            uwsgi_temp_path temp;
            scgi_temp_path temp;
            access_log off;
            keepalive_requests 1000000000;
            keepalive_timeout 1h;
            {http_directives}
        }}"
    );
    let mut command = Command::new("/usr/sbin/nginx");
    command.args(["-e", "stderr", "-p", "./", "-c", "conf"]);
    Server::start(command, &conf, addresses)
}

/// Starts a proxy that only passes requests on.
pub fn start_bare(testbed: &Testbed, upstream: SocketAddr) -> Server {
    let addresses = Addresses::free();
    start("", &proxy_directives(testbed, upstream, addresses), addresses)
}

/// Starts a proxy that keeps a counter, a histogram and a gauge with api7/nginx-lua-prometheus, which is
/// checked out at `library`. The metrics match those of shmeter's `Settings::three_metrics`.
pub fn start_with_lua(testbed: &Testbed, upstream: SocketAddr, library: &Path) -> Server {
    let addresses = Addresses::free();
    let http = format!(
        "lua_package_path '{library}/?.lua;;';
        lua_shared_dict metrics 32m;
        init_worker_by_lua_block {{
            registry = require('prometheus').init('metrics')
            requests = registry:counter('requests_total', 'Requests.', {{'tenant', 'status'}})
            latency = registry:histogram('latency_seconds', 'Latency.', {{'tenant'}})
            bytes = registry:gauge('response_bytes', 'Bytes.', {{'tenant'}})
        }}
        log_by_lua_block {{
            local tenant = ngx.var.http_x_tenant
            requests:inc(1, {{tenant, ngx.var.status}})
            latency:observe(tonumber(ngx.var.request_time), {{tenant}})
            bytes:set(tonumber(ngx.var.body_bytes_sent), {{tenant}})
        }}
        server {{
            listen {metrics};
            # This empty block keeps scrapes out of the metrics.
            log_by_lua_block {{ }}
            location / {{ content_by_lua_block {{ registry:collect() }} }}
        }}
        {proxy}",
        library = library.display(),
        metrics = addresses.metrics,
        proxy = proxy_directives(testbed, upstream, addresses),
    );
    start(LOAD_LUA_MODULE, &http, addresses).counting_requests_in("requests_total")
}

/// Returns the `upstream` and `server` blocks of a proxy that is tuned for CPU time. It keeps its connections
/// to the upstream, moves bodies through large buffers, and never writes a body to a file.
fn proxy_directives(testbed: &Testbed, upstream: SocketAddr, addresses: Addresses) -> String {
    let Addresses { plain, tls, .. } = addresses;
    format!(
        "upstream app {{
            server {upstream};
            keepalive 128;
            keepalive_requests 1000000000;
        }}
        server {{
            listen {plain};
            listen {tls} ssl http2;
            ssl_protocols TLSv1.3;
            ssl_certificate {certificate};
            ssl_certificate_key {private_key};
            client_body_buffer_size 128k;
            location / {{
                proxy_pass http://app;
                proxy_http_version 1.1;
                proxy_set_header Connection '';
                proxy_buffers 4 256k;
                proxy_max_temp_file_size 0;
            }}
        }}",
        certificate = testbed.certificate(),
        private_key = testbed.private_key(),
    )
}
