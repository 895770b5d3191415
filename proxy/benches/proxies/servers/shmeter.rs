//! Starts shmeter as a proxy with default settings, apart from its metrics, the number of its writers, the
//! size of its zone and a long `keepalive_timeout`.

use std::net::SocketAddr;
use std::process::Command;

use shmeter::Metrics;
use shmeter_test_kit::wait_until;

use super::process::{Addresses, Server};
use super::testbed::Testbed;

/// The parts of shmeter's conf that differ between benchmarks.
pub struct Settings {
    /// The number of worker processes that serve requests.
    pub writers: u32,
    /// The size of the zone, which is the shared file that holds the series.
    pub zone_mebibytes: u64,
    /// The directives of the `metrics` block.
    pub metrics: String,
    /// Further directives for the top level.
    pub top: &'static str,
    /// Further directives for the `http` block.
    pub http: &'static str,
    /// Further locations, or other directives, for the server whose requests are counted.
    pub locations: String,
    /// Whether the second server lacks `record off`, so that its requests are counted too.
    pub records_both_servers: bool,
    /// The name of the counter that counts every request, except those to the server with `record off`.
    pub request_counter: &'static str,
}

impl Settings {
    /// One writer, with the built-in metrics and no others.
    pub fn builtin_metrics() -> Settings {
        Settings {
            writers: 1,
            zone_mebibytes: 32,
            metrics: String::new(),
            top: "",
            http: "",
            locations: String::new(),
            records_both_servers: false,
            request_counter: "shmeter_http_requests_total",
        }
    }

    /// One writer, with a counter, a histogram and a gauge by tenant in place of the built-in metrics.
    pub fn three_metrics() -> Settings {
        let metrics = "
            builtin off;
            counter requests_total { label tenant $http_x_tenant; label status $status; }
            histogram latency_seconds { label tenant $http_x_tenant; value $request_time; }
            gauge response_bytes { label tenant $http_x_tenant; value $body_bytes_sent; }";
        Settings { metrics: metrics.into(), request_counter: "requests_total", ..Settings::builtin_metrics() }
    }

    /// One writer that meters every request by tenant. Only the first server has a rate limit and a quota, which
    /// are both too high to refuse anything.
    pub fn limit_and_quota() -> Settings {
        Settings {
            top: "usage {
                tenant $http_x_tenant;
                flow requests;
                quota calls { flow requests; limit 1000000000; period month; }
            }",
            http: "limit_req_zone $http_x_tenant zone=api:1m rate=100000r/s;",
            locations: "limit_req zone=api burst=100000 nodelay; enforce_quota calls;".into(),
            records_both_servers: true,
            ..Settings::builtin_metrics()
        }
    }
}

/// Starts the testbed's shmeter program, and waits until its workers are ready.
pub fn start(testbed: &Testbed, upstream: SocketAddr, settings: &Settings) -> Server {
    start_with(Command::new(&testbed.shmeter), testbed, upstream, settings)
}

/// Does the same as [`start`], but runs `command`, a command for shmeter that the caller has prepared.
pub fn start_with(
    mut command: Command,
    testbed: &Testbed,
    upstream: SocketAddr,
    settings: &Settings,
) -> Server {
    let addresses = Addresses::free();
    let Addresses { plain, tls, unrecorded, metrics: metrics_address } = addresses;
    let Settings { writers, zone_mebibytes, metrics, top, http, locations, request_counter, .. } = settings;
    let record = if settings.records_both_servers { "on" } else { "off" };
    // The relative paths `pid`, `zone` and `conf` name files in the server's own temporary folder.
    let conf = format!(
        "pid pid;
        shm_zone size={zone_mebibytes}m path=zone;
        worker_processes {writers};
        {top}
        metrics {{
            listen {metrics_address};
            {metrics}
        }}
        http {{
            keepalive_timeout 1h;
            {http}
            server {{
                listen {plain};
                listen {tls} ssl http2;
                ssl_certificate {certificate};
                ssl_certificate_key {private_key};
                location / {{ proxy_pass http://{upstream}; }}
                {locations}
            }}
            server {{
                listen {unrecorded};
                record {record};
                location / {{ proxy_pass http://{upstream}; }}
            }}
        }}",
        certificate = testbed.certificate(),
        private_key = testbed.private_key(),
    );
    command.args(["-c", "conf"]);
    let server = Server::start(command, &conf, addresses).counting_requests_in(request_counter);
    wait_until("shmeter is ready", || server.fetch("/-/ready").is_ok());
    server
}

/// Opens the zone of a running shmeter. Writing series to it directly is far quicker than sending requests.
pub fn open_zone(server: &Server, settings: &Settings) -> Metrics {
    Metrics::open(server.path("zone"), settings.zone_mebibytes << 20).unwrap()
}
