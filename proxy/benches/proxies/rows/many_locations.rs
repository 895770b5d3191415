//! Measures how shmeter's CPU time per proxied request grows with the number of prefix locations.
//!
//! The proxies take turns at *slices* of work, as `slices.rs` explains.

use super::fixed_load::{FixedLoad, LoadedServer};
use super::slices::{LAUNCHES, ROUNDS_PER_LAUNCH, Slices};
use crate::procfs::CoreSplit;
use crate::report::{Report, Target};
use crate::servers::shmeter::{self, Settings};
use crate::servers::upstream::SMALL_BODY;
use crate::servers::{Server, Testbed, Upstream};

const ROW: &str = "CPU with 5,000 prefix locations, against 500";
const MANY: usize = 5000;
const FEW: usize = 500;

/// The request's location is the middle one in both confs.
const LOAD: FixedLoad = FixedLoad {
    request: "GET /service-2500/items HTTP/1.1\r\nHost: localhost\r\n\r\n",
    connections: 32,
    requests_per_connection: 5,
    check: |response| assert_eq!(response.body, SMALL_BODY.as_bytes()),
};
const REQUESTS_PER_ROUND: usize = 10 * LOAD.requests_per_slice();

pub fn run(report: &Report, testbed: &Testbed) {
    if !report.wants(ROW) {
        return;
    }
    let cores = CoreSplit::begin();
    let upstream = Upstream::start();
    let mut slices = Slices::new(["shmeter", "with 500"]);
    for _ in 0..LAUNCHES {
        let servers = [MANY, FEW].map(|count| start_with_locations(testbed, &upstream, count));
        let mut contenders = servers.map(|server| LoadedServer::new(server, LOAD, &cores));
        slices.run_launch(&mut contenders, REQUESTS_PER_ROUND);
        for contender in contenders {
            contender.server.assert_counted(ROUNDS_PER_LAUNCH * REQUESTS_PER_ROUND);
        }
    }
    report.record(ROW, "µs", Target::RatioAtMost(1.2), slices.into_samples());
}

/// Starts shmeter with `count` locations, whose numbers are spread evenly from 0 to [`MANY`].
fn start_with_locations(testbed: &Testbed, upstream: &Upstream, count: usize) -> Server {
    let upstream = upstream.address();
    let location = |number| format!("location /service-{number:04}/ {{ proxy_pass http://{upstream}/; }}\n");
    let locations = (0..MANY).step_by(MANY / count).map(location).collect();
    shmeter::start(testbed, upstream, &Settings { locations, ..Settings::builtin_metrics() })
}
