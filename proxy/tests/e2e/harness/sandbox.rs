//! The folder, address and upstream server that each test has to itself, and the ways in which a
//! test talks to the shmeter that runs there.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use shmeter_test_kit::{
    Client, Load, MockUpstream, ParsedScrape, Response, WAIT_TIMEOUT, stderr_of_failure, stdout_of,
    unique_loopback_ip, wait_until,
};
use tempfile::TempDir;

use super::conf::{METRICS_PORT, PROXY_PORT, TestConf, UPSTREAM_PORT};

/// A temporary folder and a loopback address for one test, so that tests can run in parallel.
///
/// The folder holds the conf (`test.conf`), the zone (`test.zone`), the pid file (`test.pid`) and
/// the instance's log (`stderr`). A [`MockUpstream`] listens on [`UPSTREAM_PORT`].
pub struct Sandbox {
    /// The loopback address that no other test uses.
    pub ip: Ipv4Addr,
    folder: TempDir,
    _upstream: MockUpstream,
}

/// Addresses and files.
impl Sandbox {
    pub fn new() -> Sandbox {
        let ip = unique_loopback_ip();
        let upstream = MockUpstream::start((ip, UPSTREAM_PORT).into());
        Sandbox { ip, folder: tempfile::tempdir().unwrap(), _upstream: upstream }
    }

    /// Returns `port` at the sandbox's address.
    pub fn address(&self, port: u16) -> SocketAddr {
        (self.ip, port).into()
    }

    /// Returns the path of a file in the sandbox's folder. An empty name gives the folder itself.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Returns the path of the sandbox's folder.
    pub fn folder(&self) -> PathBuf {
        self.path("")
    }

    /// Writes a file in the folder, replacing `@` with the sandbox's IP address. Text that needs a real `@`
    /// spells it `(at)`.
    pub fn write(&self, name: &str, text: &str) {
        let text = text.replace('@', &self.ip.to_string()).replace("(at)", "@");
        std::fs::write(self.path(name), text).unwrap();
    }

    /// Returns the text of a file in the folder, which must exist.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Returns the text of a file in the folder, or an empty string if it does not exist yet.
    pub fn read_or_empty(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Writes `test.conf`. This does not make a running instance reload it.
    pub fn configure(&self, conf: TestConf) {
        self.write("test.conf", &conf.text());
    }

    /// Returns what the latest instance has written to its standard error.
    pub fn log(&self) -> String {
        self.read_or_empty("stderr")
    }

    /// Waits until `text` appears in [`Sandbox::log`].
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log has {text:?}"), || self.log().contains(text));
    }
}

/// The `shmeter` command line.
impl Sandbox {
    /// Returns the command `shmeter -c test.conf ARGS`.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_shmeter"));
        command.arg("-c").arg(self.path("test.conf")).args(args);
        // If the tests themselves run under systemd, the instance must not report to it.
        command.env_remove("NOTIFY_SOCKET");
        // To have a reader killed at a chosen step of its work, a test creates a file with that step's name
        // in this folder. See `crash_points.rs`.
        command.env("SHMETER_CRASH_POINTS", self.folder.path());
        command
    }

    /// Runs `shmeter` with `args`, asserts that it succeeds, and returns its standard output.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> String {
        stdout_of(&mut self.command(args))
    }

    /// Runs `shmeter` with `args`, asserts that it exits with status 1, and returns its standard error.
    #[track_caller]
    pub fn run_failing(&self, args: &[&str]) -> String {
        stderr_of_failure(&mut self.command(args))
    }

    /// Writes a new conf, and has the running instance reload it. The reload must succeed.
    #[track_caller]
    pub fn reload(&self, conf: TestConf) {
        self.configure(conf);
        self.run(&["-s", "reload"]);
    }

    /// Returns the metrics as `shmeter dump` reads them from the zone file, which needs no reader.
    #[track_caller]
    pub fn dump(&self) -> ParsedScrape {
        ParsedScrape::parse(&self.run(&["dump"]))
    }
}

/// Requests to the proxy.
impl Sandbox {
    /// Returns a new client of the proxy.
    pub fn client(&self) -> Client {
        Client::new(self.address(PROXY_PORT))
    }

    /// Sends the proxy a `GET` request on a connection of its own.
    #[track_caller]
    pub fn get(&self, target: &str) -> Response {
        self.client().get(target)
    }

    /// Starts `client_count` clients that send the proxy requests in the background. See [`Load::start`].
    ///
    /// `make_target` returns a request's path and query, given a number that is unique to the request.
    pub fn start_load(&self, client_count: u32, make_target: fn(u32) -> String) -> Load {
        Load::start(self.address(PROXY_PORT), client_count, make_target)
    }
}

/// Requests to the reader.
impl Sandbox {
    /// Returns a new client of the reader.
    pub fn reader_client(&self) -> Client {
        Client::new(self.address(METRICS_PORT))
    }

    /// Sends the reader a request with no body, on a connection of its own.
    #[track_caller]
    pub fn reader_request(&self, method: &str, target: &str) -> Response {
        // The last two arguments are the extra headers and the body.
        self.reader_client().request(method, target, &[], b"")
    }

    /// Sends the reader a `GET` request on a connection of its own.
    #[track_caller]
    pub fn reader_get(&self, target: &str) -> Response {
        self.reader_request("GET", target)
    }

    /// Returns the JSON answer to `GET /api/v1/ROUTE`, whatever its status.
    #[track_caller]
    pub fn api(&self, route: &str) -> Value {
        self.reader_get(&format!("/api/v1/{route}")).json()
    }

    /// Scrapes `/metrics`. Parsing the scrape also checks it, for instance that each histogram's buckets
    /// agree with its count.
    #[track_caller]
    pub fn scrape(&self) -> ParsedScrape {
        let response = self.reader_get("/metrics");
        assert_eq!(response.status, 200);
        ParsedScrape::parse(&response.text())
    }

    /// Scrapes until the series that start with `prefix` add up to exactly `expected`, and returns
    /// that scrape. The test fails if they never do.
    ///
    /// A single scrape would not do: a request is counted just after its last byte is sent, so the
    /// client can have its response before the count shows.
    #[track_caller]
    pub fn wait_for_sum(&self, prefix: &str, expected: impl Into<f64>) -> ParsedScrape {
        let expected = expected.into();
        let started = Instant::now();
        // The test kit's `wait_for` is not used here, because its failure message could not show the last
        // sum.
        loop {
            let scrape = self.scrape();
            let sum = scrape.sum(prefix);
            if sum == expected {
                return scrape;
            }
            assert!(started.elapsed() < WAIT_TIMEOUT, "{prefix} is {sum}, not {expected}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Waits until exactly `count` requests have begun and not ended, and returns that scrape.
    #[track_caller]
    pub fn wait_for_in_flight(&self, count: u32) -> ParsedScrape {
        self.wait_for_sum("shmeter_http_requests_in_flight", count)
    }

    /// Returns the pids of the workers whose role is `writer` or `reader`, as the status API lists
    /// them. Workers that are draining before they exit are left out.
    pub fn worker_pids(&self, role: &str) -> Vec<u32> {
        let status = self.api("status");
        status["workers"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|worker| worker["role"] == role)
            .map(|worker| worker["pid"].as_u64().unwrap() as u32)
            .collect()
    }
}
