//! Compares shmeter's CPU time per request with nginx's, for a cached file of 1 KiB.
//!
//! shmeter has its built-in metrics on, and nginx has none. Both open the file for each request. The servers
//! take turns at *slices* of work, as `slices.rs` explains. There is no upstream to count the requests, so
//! this program sends a fixed number in each slice.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use shmeter_test_kit::Client;

use super::slices::{LAUNCHES, ROUNDS_PER_LAUNCH, SlicedLoad, Slices, Work};
use crate::procfs::CoreSplit;
use crate::report::{Report, Target};
use crate::servers::shmeter::{self, Settings};
use crate::servers::{Addresses, Server, Testbed, nginx};

const ROW: &str = "CPU for a static file of 1 KiB";
const CONTENT: [u8; 1024] = [b'x'; 1024];
const CONNECTIONS: usize = 32;

/// How many requests each connection sends in one slice, which then lasts about 5 ms.
const REQUESTS_PER_CONNECTION: usize = 5;
const REQUESTS_PER_ROUND: usize = 10 * CONNECTIONS * REQUESTS_PER_CONNECTION;

pub fn run(report: &Report, testbed: &Testbed) {
    if !report.wants(ROW) {
        return;
    }
    let root = tempfile::tempdir().unwrap();
    // If the benchmark runs as root, nginx's worker runs as another user.
    fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
    fs::write(root.path().join("page.html"), CONTENT).unwrap();
    let location = format!("location /page.html {{ root {}; }}", root.path().display());

    let cores = CoreSplit::begin();
    let mut slices = Slices::new(["shmeter", "nginx"]);
    for _ in 0..LAUNCHES {
        let servers = [start_shmeter(testbed, &location), start_nginx(&location)];
        let mut contenders = servers.map(|server| LoadedServer::new(server, &cores));
        slices.run_launch(&mut contenders, REQUESTS_PER_ROUND);
        for contender in contenders {
            contender.server.assert_counted(ROUNDS_PER_LAUNCH * REQUESTS_PER_ROUND);
        }
    }
    report.record(ROW, "µs", Target::RatioAtMost(1.2), slices.into_samples());
}

fn start_shmeter(testbed: &Testbed, location: &str) -> Server {
    let settings = Settings { locations: location.into(), ..Settings::builtin_metrics() };
    // The conf needs an upstream, to which no request goes.
    let unused_upstream = Addresses::free().plain;
    shmeter::start(testbed, unused_upstream, &settings)
}

fn start_nginx(location: &str) -> Server {
    let addresses = Addresses::free();
    nginx::start("", &format!("server {{ listen {}; {location} }}", addresses.plain), addresses)
}

/// A server, and the clients that keep their connections to it.
struct LoadedServer {
    server: Server,
    clients: Vec<Client>,
    requests: usize,
}

impl LoadedServer {
    fn new(server: Server, cores: &CoreSplit) -> LoadedServer {
        server.pin_to(cores.proxy_core);
        let clients = (0..CONNECTIONS).map(|_| Client::new(server.addresses.plain)).collect();
        LoadedServer { server, clients, requests: 0 }
    }
}

impl SlicedLoad for LoadedServer {
    fn run_slice(&mut self) -> Work {
        for _ in 0..REQUESTS_PER_CONNECTION {
            for client in &mut self.clients {
                client.send("GET /page.html HTTP/1.1\r\nHost: localhost\r\n\r\n");
            }
            for client in &mut self.clients {
                assert_eq!(client.receive().body, CONTENT);
            }
            self.requests += CONNECTIONS;
        }
        Work { requests: self.requests, cpu_microseconds: self.server.cpu_microseconds() }
    }
}
