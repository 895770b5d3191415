//! Runs a server in a temporary folder of its own, and reads its CPU time, memory use and request count.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use shmeter_test_kit::{Signal, children_of, free_port, send_signal, try_private_memory, wait_until};
use tempfile::TempDir;

use crate::procfs::Thread;

/// Free loopback addresses for one server. Each kind of server listens on those that it needs.
#[derive(Clone, Copy)]
pub struct Addresses {
    /// HTTP/1 without TLS. Every server listens here.
    pub plain: SocketAddr,
    /// HTTP/1 and HTTP/2 over TLS.
    pub tls: SocketAddr,
    /// Like `plain`, but under shmeter's `record off`, so that requests write no metrics.
    pub unrecorded: SocketAddr,
    /// Where the server serves `/metrics`.
    pub metrics: SocketAddr,
}

impl Addresses {
    pub fn free() -> Addresses {
        let free_address = || SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
        Addresses {
            plain: free_address(),
            tls: free_address(),
            unrecorded: free_address(),
            metrics: free_address(),
        }
    }
}

/// A running server, which is stopped when this value is dropped.
pub struct Server {
    pub addresses: Addresses,
    /// The start of the lines in the server's scrape that count its requests, if it counts them.
    request_series: Option<&'static str>,
    process: Child,
    folder: TempDir,
}

impl Server {
    /// Writes `conf` to a file named `conf` in a new folder, runs `command` there, and waits until it
    /// listens.
    pub fn start(mut command: Command, conf: &str, addresses: Addresses) -> Server {
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        fs::write(folder.path().join("conf"), conf).unwrap();
        let log_path = folder.path().join("log");
        command.current_dir(&folder).stdout(Stdio::null()).stderr(File::create(&log_path).unwrap());
        let process = command.spawn().expect("cannot start a server; scripts/bench installs the peers");

        let mut server = Server { addresses, request_series: None, process, folder };
        wait_until("the server listens", || {
            let has_exited = server.process.try_wait().unwrap().is_some();
            assert!(!has_exited, "{command:?} failed:\n{}", fs::read_to_string(&log_path).unwrap());
            TcpStream::connect(addresses.plain).is_ok()
        });
        server
    }

    /// Names the series in which the server counts its requests, for [`Server::assert_counted`].
    pub fn counting_requests_in(mut self, series: &'static str) -> Server {
        self.request_series = Some(series);
        self
    }

    /// Returns the path of a file in the server's folder.
    pub fn path(&self, file_name: &str) -> PathBuf {
        self.folder.path().join(file_name)
    }

    /// Gets `path` from the server's metrics address.
    pub fn fetch(&self, path: &str) -> Result<String, ureq::Error> {
        let url = format!("http://{}{path}", self.addresses.metrics);
        let mut response = ureq::get(url).config().proxy(None).build().call()?;
        // Reading through `with_config` lifts ureq's limit of 10 MB, which a large scrape exceeds.
        response.body_mut().with_config().read_to_string()
    }

    /// Scrapes the server, and adds up the values on the lines that start with `prefix`.
    pub fn sum_of_series(&self, prefix: &str) -> usize {
        let scrape = self.fetch("/metrics").unwrap();
        let mut sum = 0;
        for line in scrape.lines().filter(|line| line.starts_with(prefix)) {
            let (_, value) = line.rsplit_once(' ').unwrap();
            sum += value.parse::<usize>().unwrap();
        }
        sum
    }

    /// Checks that a server that counts its requests has counted exactly `requests`.
    pub fn assert_counted(&self, requests: usize) {
        if let Some(series) = self.request_series {
            // A request is counted after its response is sent, so the last few may not show at once.
            let what = format!("{series} reaches {requests}");
            wait_until(&what, || self.sum_of_series(series) >= requests);
            assert_eq!(self.sum_of_series(series), requests, "{series} is too high");
        }
    }

    /// Returns the CPU time that all the server's processes have used so far, the kernel's part included.
    pub fn cpu_microseconds(&self) -> f64 {
        let nanoseconds: u64 = self.threads().into_iter().filter_map(Thread::cpu_nanoseconds).sum();
        nanoseconds as f64 / 1e3
    }

    /// Returns the private memory of whichever of the server's processes has the most.
    pub fn largest_private_bytes(&self) -> u64 {
        self.threads().into_iter().filter_map(Thread::private_bytes).max().unwrap()
    }

    /// Returns the private memory of all the server's processes together.
    pub fn total_private_bytes(&self) -> u64 {
        let master = self.process.id();
        children_of(master).into_iter().chain([master]).filter_map(try_private_memory).sum()
    }

    /// Confines all the server's processes to one core.
    pub fn pin_to(&self, core: usize) {
        for thread in self.threads() {
            thread.pin_to(core);
        }
    }

    fn threads(&self) -> Vec<Thread> {
        Thread::all_under(self.process.id())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // On SIGINT a master stops its workers too. SIGKILL would leave nginx's workers running.
        if let Ok(None) = self.process.try_wait() {
            send_signal(self.process.id(), Signal::INT);
            let _ = self.process.wait();
        }
    }
}
