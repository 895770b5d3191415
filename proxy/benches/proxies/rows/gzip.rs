//! Compares shmeter's CPU time per request with nginx's, for compressing a proxied reply of 100 KiB of JSON.
//!
//! Both use the default `gzip_comp_level`, and keep their connections to the upstream. shmeter has its built-in
//! metrics on, and nginx has none. The proxies take turns at *slices* of work, as `slices.rs` explains.

use std::fs;
use std::net::SocketAddr;

use shmeter_test_kit::Response;

use super::fixed_load::{FixedLoad, LoadedServer};
use super::slices::{LAUNCHES, ROUNDS_PER_LAUNCH, Slices};
use crate::procfs::CoreSplit;
use crate::report::{Report, Target};
use crate::servers::shmeter::{self, Settings};
use crate::servers::{Addresses, Server, Testbed, nginx};

const ROW: &str = "CPU for gzip of a reply of 100 KiB";
const REPLY_BYTES: usize = 100 << 10;
const GZIP: &str = "gzip on; gzip_types application/json;";
const LOAD: FixedLoad = FixedLoad {
    request: "GET /orders HTTP/1.1\r\nHost: localhost\r\nAccept-Encoding: gzip\r\n\r\n",
    connections: 4,
    requests_per_connection: 1,
    check: check_response,
};
const REQUESTS_PER_ROUND: usize = 10 * LOAD.requests_per_slice();

pub fn run(report: &Report, testbed: &Testbed) {
    if !report.wants(ROW) {
        return;
    }
    let cores = CoreSplit::begin();
    let upstream = start_upstream();
    let address = upstream.addresses.plain;
    let mut slices = Slices::new(["shmeter", "nginx"]);
    for _ in 0..LAUNCHES {
        let servers = [start_shmeter(testbed, address), start_nginx(address)];
        let mut contenders = servers.map(|server| LoadedServer::new(server, LOAD, &cores));
        slices.run_launch(&mut contenders, REQUESTS_PER_ROUND);
        for contender in contenders {
            contender.server.assert_counted(ROUNDS_PER_LAUNCH * REQUESTS_PER_ROUND);
        }
    }
    report.record(ROW, "µs", Target::RatioAtMost(1.2), slices.into_samples());
}

/// Checks that the reply is compressed well, and is whole. A gzip stream ends with its original length.
fn check_response(response: &Response) {
    assert_eq!(response.header("content-encoding"), Some("gzip"));
    assert!(response.body.len() < REPLY_BYTES / 3);
    assert!(response.body.ends_with(&(REPLY_BYTES as u32).to_le_bytes()));
}

/// Returns lines of JSON that compress about as well as the replies of an API do.
fn reply() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut reply = Vec::new();
    while reply.len() < REPLY_BYTES {
        let order = serde_json::json!({
            "id": random.u32(..),
            "customer": format!("customer-{}", random.u32(..1000)),
            "status": random.choice(["open", "paid", "shipped", "returned"]),
            "total_cents": random.u32(..100_000),
        });
        reply.extend(format!("{order}\n").into_bytes());
    }
    reply.truncate(REPLY_BYTES);
    reply
}

fn start_upstream() -> Server {
    let addresses = Addresses::free();
    let http = format!("server {{ listen {}; root .; default_type application/json; }}", addresses.plain);
    let server = nginx::start("", &http, addresses);
    fs::write(server.path("orders"), reply()).unwrap();
    server
}

fn start_shmeter(testbed: &Testbed, upstream: SocketAddr) -> Server {
    let locations = format!("location /orders {{ {GZIP} proxy_pass http://{upstream}; }}");
    shmeter::start(testbed, upstream, &Settings { locations, ..Settings::builtin_metrics() })
}

fn start_nginx(upstream: SocketAddr) -> Server {
    let addresses = Addresses::free();
    let http = format!(
        "upstream app {{ server {upstream}; keepalive 16; }}
        server {{
            listen {listen};
            location / {{
                {GZIP}
                proxy_pass http://app;
                proxy_http_version 1.1;
                proxy_set_header Connection '';
                proxy_buffers 4 256k;
                proxy_max_temp_file_size 0;
            }}
        }}",
        listen = addresses.plain,
    );
    nginx::start("", &http, addresses)
}
