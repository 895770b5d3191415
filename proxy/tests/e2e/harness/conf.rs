//! The conf that most tests run, with places for each test's own directives.
//!
//! Every test has a loopback address of its own, so all tests can use the same port numbers. In the
//! text of a conf, `@` stands for that address, and `(at)` for a real `@`. By convention:
//!
//! - Ports from 18082 up are for any further servers that a test starts.
//! - Nothing listens on ports 1, 2 and 3, so `@:1` is a server that refuses connections.

/// The port on which the writers accept requests to proxy.
pub const PROXY_PORT: u16 = 18080;

/// The port of the `MockUpstream` that every sandbox runs. The conf names it as the upstream `app`.
pub const UPSTREAM_PORT: u16 = 18081;

/// The port on which the readers serve scrapes, the API and the status page.
pub const METRICS_PORT: u16 = 19145;

/// The parts of a conf that vary between tests. See [`TestConf::text`] for the rest.
#[derive(Clone, Copy)]
pub struct TestConf<'a> {
    /// The size of the zone, such as `8m`.
    pub zone: &'a str,
    /// The number of writer processes.
    pub writers: u32,
    /// Directives for the top level.
    pub top: &'a str,
    /// Directives for the `metrics` block.
    pub metrics: &'a str,
    /// Directives for the `http` block.
    pub http: &'a str,
    /// Directives for the `server` block that listens on [`PROXY_PORT`].
    pub server: &'a str,
}

/// A conf that proxies every request to the sandbox's upstream, and has only the built-in metrics.
pub const DEFAULT_CONF: TestConf =
    TestConf { zone: "8m", writers: 2, top: "", metrics: "", http: "", server: "" };

impl TestConf<'_> {
    /// Returns the whole conf, with `@` still standing for the address.
    ///
    /// A test of error messages in `lifecycle/reload.rs` relies on the `metrics` block being on line 2.
    pub fn text(&self) -> String {
        let TestConf { zone, writers, top, metrics, http, server } = self;
        format!(
            "pid test.pid; shm_zone size={zone} path=test.zone; worker_processes {writers}; {top}
            metrics {{ listen @:{METRICS_PORT}; {metrics} }}
            http {{
                upstream app {{ server @:{UPSTREAM_PORT}; }}
                server {{ listen @:{PROXY_PORT}; location / {{ proxy_pass http://app; }} {server} }}
                {http}
            }}"
        )
    }
}
