//! Compares shmeter's CPU time per request with nginx's, for a cached file of 1 KiB.
//!
//! shmeter has its built-in metrics on, and nginx has none. Both open the file for each request. The servers
//! take turns at *slices* of work, as `slices.rs` explains. There is no upstream to count the requests, so
//! this program sends a fixed number in each slice.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::fixed_load::{FixedLoad, LoadedServer};
use super::slices::{LAUNCHES, ROUNDS_PER_LAUNCH, Slices};
use crate::procfs::CoreSplit;
use crate::report::{Report, Target};
use crate::servers::shmeter::{self, Settings};
use crate::servers::{Addresses, Server, Testbed, nginx};

const ROW: &str = "CPU for a static file of 1 KiB";
const CONTENT: [u8; 1024] = [b'x'; 1024];
const LOAD: FixedLoad = FixedLoad {
    request: "GET /page.html HTTP/1.1\r\nHost: localhost\r\n\r\n",
    connections: 32,
    requests_per_connection: 5,
    check: |response| assert_eq!(response.body, CONTENT),
};
const REQUESTS_PER_ROUND: usize = 10 * LOAD.requests_per_slice();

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
        let mut contenders = servers.map(|server| LoadedServer::new(server, LOAD, &cores));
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
