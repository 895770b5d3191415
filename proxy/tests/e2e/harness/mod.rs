//! What the tests share. Each has a folder and a loopback address of its own, so no ports clash.

#[path = "../../../../tests/metrics/allocations.rs"]
pub mod allocations;
mod client;
mod instance;
mod outside;
#[allow(dead_code)]
#[path = "../../../../tests/store/relay.rs"]
pub mod relay;
mod rows;
mod scrape;
#[allow(dead_code)]
#[path = "../../../../tests/store/servers.rs"]
pub mod servers;
mod upstream;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
pub use std::time::{Duration, Instant};

pub use client::{Client, Load, Response, read_head};
pub use instance::{Instance, Process, is_alive, memory_of, send};
pub use outside::{Prometheus, output_of};
pub use rows::Sink;
pub use rustix::process::Signal;
pub use scrape::Scrape;
use tempfile::TempDir;
pub use upstream::Upstream;

pub const PROXY: u16 = 18080;
pub const METRICS: u16 = 19145;
pub const UPSTREAM: u16 = 18081;

/// A test's folder and address. In a conf, `@` stands for the address, and `(at)` for `@`.
pub struct Site {
    pub ip: Ipv4Addr,
    folder: TempDir,
    _upstream: Upstream,
}

/// The parts of a conf. By default it proxies everything to the test's upstream.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub zone: &'a str,
    pub writers: u32,
    pub top: &'a str,
    pub metrics: &'a str,
    pub http: &'a str,
    pub server: &'a str,
}

pub const PLAIN: Parts = Parts { zone: "8m", writers: 2, top: "", metrics: "", http: "", server: "" };

impl Parts<'_> {
    pub fn text(&self) -> String {
        let Parts { zone, writers, top, metrics, http, server } = self;
        format!(
            "pid test.pid; shm_zone size={zone} path=test.zone; worker_processes {writers}; {top}
            metrics {{ listen @:{METRICS}; {metrics} }}
            http {{
                upstream app {{ server @:{UPSTREAM}; }}
                server {{ listen @:{PROXY}; location / {{ proxy_pass http://app; }} {server} }}
                {http}
            }}"
        )
    }
}

impl Site {
    pub fn new() -> Site {
        static NEXT: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        let ip = Ipv4Addr::new(127, high | 0x80, low, NEXT.fetch_add(1, Relaxed));
        Site { ip, folder: tempfile::tempdir().unwrap(), _upstream: Upstream::start((ip, UPSTREAM).into()) }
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

    pub fn configure(&self, parts: Parts) {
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
        output_of(&mut self.command(args))
    }

    /// Runs a command that must exit 1, and gives its complaint.
    #[track_caller]
    pub fn refusal(&self, args: &[&str]) -> String {
        complaint(&mut self.command(args))
    }

    pub fn start(&self, parts: Parts) -> Instance<'_> {
        self.configure(parts);
        Instance::start(self, self.command(&[]))
    }

    pub fn client(&self) -> Client {
        Client::new(self.address(PROXY))
    }

    pub fn get(&self, target: &str) -> Response {
        self.client().get(target)
    }

    /// A request to the reader.
    pub fn ask(&self, method: &str, target: &str) -> Response {
        Client::new(self.address(METRICS)).request(method, target, &[], b"")
    }

    #[track_caller]
    pub fn scrape(&self) -> Scrape {
        let response = self.ask("GET", "/metrics");
        assert_eq!(response.status, 200);
        Scrape::parse(&response.text())
    }

    pub fn dump(&self) -> Scrape {
        Scrape::parse(&self.run(&["dump"]))
    }

    /// Waits until the series that start with `start` add up to `total`, and gives that scrape.
    /// A request is counted just after its last byte, so its client can be ahead of the count.
    #[track_caller]
    pub fn expect(&self, start: &str, total: impl Into<f64>) -> Scrape {
        let (total, began) = (total.into(), Instant::now());
        loop {
            let scrape = self.scrape();
            if scrape.sum(start) == total {
                return scrape;
            }
            assert!(began.elapsed() < PATIENCE, "{start} is {}, not {total}", scrape.sum(start));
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
pub fn complaint(command: &mut Command) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert_eq!(status.code(), Some(1), "{stderr}");
    stderr
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Flows count by the day, so a test of them keeps clear of midnight.
pub fn wait_for_a_long_day() {
    while jiff::Timestamp::now().as_second() % 86_400 > 86_400 - 150 {
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// A program that Debian's `package` installs.
#[track_caller]
pub fn tool(program: &str, package: &str) -> Command {
    let found = Command::new(program).arg("--version").output().is_ok();
    assert!(found, "this test needs {program}: run scripts/test, or apt-get install {package}");
    Command::new(program)
}
