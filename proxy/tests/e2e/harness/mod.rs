//! What the tests share. Each has a folder and a loopback address of its own, so no ports clash.

mod instance;
mod outside;
mod rows;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;
pub use std::time::{Duration, Instant};

pub use instance::Instance;
pub use outside::Prometheus;
pub use rows::Sink;
use shmeter_test_kit::*;
use tempfile::TempDir;

pub const PROXY_PORT: u16 = 18080;
pub const METRICS_PORT: u16 = 19145;
pub const UPSTREAM_PORT: u16 = 18081;

/// A test's folder and address. In a conf, `@` stands for the address, and `(at)` for `@`.
pub struct Sandbox {
    pub ip: Ipv4Addr,
    folder: TempDir,
    _upstream: MockUpstream,
}

/// The parts of a conf. By default it proxies everything to the test's upstream.
#[derive(Clone, Copy)]
pub struct TestConf<'a> {
    pub zone: &'a str,
    pub writers: u32,
    pub top: &'a str,
    pub metrics: &'a str,
    pub http: &'a str,
    pub server: &'a str,
}

pub const DEFAULT_CONF: TestConf =
    TestConf { zone: "8m", writers: 2, top: "", metrics: "", http: "", server: "" };

impl TestConf<'_> {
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

impl Sandbox {
    pub fn new() -> Sandbox {
        let ip = unique_loopback_ip();
        Sandbox {
            ip,
            folder: tempfile::tempdir().unwrap(),
            _upstream: MockUpstream::start((ip, UPSTREAM_PORT).into()),
        }
    }

    pub fn address(&self, port: u16) -> SocketAddr {
        (self.ip, port).into()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text.replace('@', &self.ip.to_string()).replace("(at)", "@"))
            .unwrap();
    }

    pub fn configure(&self, parts: TestConf) {
        self.write("test.conf", &parts.text());
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_shmeter"));
        command.arg("-c").arg(self.path("test.conf")).args(args).env_remove("NOTIFY_SOCKET");
        command.env("SHMETER_CRASH_POINTS", self.folder.path());
        command
    }

    /// Runs a command that must succeed, and gives its output.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> String {
        stdout_of(&mut self.command(args))
    }

    /// Runs a command that must exit 1, and gives its complaint.
    #[track_caller]
    pub fn refusal(&self, args: &[&str]) -> String {
        stderr_of_failure(&mut self.command(args))
    }

    pub fn start(&self, parts: TestConf) -> Instance<'_> {
        self.configure(parts);
        Instance::start(self, self.command(&[]))
    }

    pub fn client(&self) -> Client {
        Client::new(self.address(PROXY_PORT))
    }

    pub fn get(&self, target: &str) -> Response {
        self.client().get(target)
    }

    /// A request to the reader.
    pub fn ask(&self, method: &str, target: &str) -> Response {
        Client::new(self.address(METRICS_PORT)).request(method, target, &[], b"")
    }

    #[track_caller]
    pub fn scrape(&self) -> ParsedScrape {
        let response = self.ask("GET", "/metrics");
        assert_eq!(response.status, 200);
        ParsedScrape::parse(&response.text())
    }

    pub fn dump(&self) -> ParsedScrape {
        ParsedScrape::parse(&self.run(&["dump"]))
    }

    /// Waits until the series that start with `start` add up to `total`, and gives that scrape.
    /// A request is counted just after its last byte, so its client can be ahead of the count.
    #[track_caller]
    pub fn expect(&self, start: &str, total: impl Into<f64>) -> ParsedScrape {
        let (total, began) = (total.into(), Instant::now());
        loop {
            let scrape = self.scrape();
            if scrape.sum(start) == total {
                return scrape;
            }
            assert!(began.elapsed() < WAIT_TIMEOUT, "{start} is {}, not {total}", scrape.sum(start));
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// The pids of the workers in `role` that are not leaving.
    pub fn workers(&self, role: &str) -> Vec<u32> {
        let status = self.ask("GET", "/api/v1/status").json();
        let workers = status["workers"].as_array().unwrap().iter().filter(|worker| worker["role"] == role);
        workers.map(|worker| worker["pid"].as_u64().unwrap() as u32).collect()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.path("stderr")).unwrap_or_default()
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Flows count by the day, so a test of them keeps clear of midnight.
pub fn avoid_midnight() {
    while jiff::Timestamp::now().as_second() % 86_400 > 86_400 - 150 {
        std::thread::sleep(Duration::from_secs(1));
    }
}
