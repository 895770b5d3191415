//! Compares shmeter's CPU time per request with that of nginx and HAProxy, on each kind of traffic.
//!
//! shmeter has its built-in metrics on, and its *peers*, nginx and HAProxy, have no metrics. Each proxy has
//! one worker, on a core that it shares only with the other proxies, which are idle while it works. The load
//! generators and the upstreams have another core.
//!
//! - A *slice* is about 5 ms of load on one proxy. The proxies take turns, a slice at a time.
//! - A *round* is as many slices as each proxy needs to serve a set number of requests. It gives one sample
//!   for each proxy.
//! - A *launch* starts all the servers afresh, and runs several rounds. Its first round only warms up.
//! - A *row* is one comparison in the report. Its `Target` limits shmeter's cost over the cheapest peer's.

use std::thread;
use std::time::Duration;

use super::slices::{LAUNCHES, ROUNDS_PER_LAUNCH, SlicedLoad, Slices, Work};
use crate::load::{LoadGenerator, SMALL_GET, TRAFFIC_KINDS, Traffic};
use crate::procfs::CoreSplit;
use crate::report::{Report, Samples, Target};
use crate::servers::shmeter::{self, Settings};
use crate::servers::{Server, Testbed, Upstream, haproxy, nginx};

/// The start of these rows' names. The code that draws their chart selects the rows by it.
const ROW_PREFIX: &str = "CPU by traffic: ";

/// In each slice the load generator runs for this long.
const SENDING_TIME: Duration = Duration::from_millis(5);

/// The proxy then gets this long to finish the requests that are in flight, before the next proxy's slice.
const DRAINING_TIME: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
enum Proxy {
    Shmeter,
    Nginx,
    Haproxy,
}

impl Proxy {
    fn name(self) -> &'static str {
        match self {
            Proxy::Shmeter => "shmeter",
            Proxy::Nginx => "nginx",
            Proxy::Haproxy => "HAProxy",
        }
    }

    fn start(self, testbed: &Testbed, upstream: &Upstream) -> Server {
        match self {
            Proxy::Shmeter => shmeter::start(testbed, upstream.address(), &Settings::builtin_metrics()),
            Proxy::Nginx => nginx::start_bare(testbed, upstream.address()),
            Proxy::Haproxy => haproxy::start(testbed, upstream.address()),
        }
    }
}

pub fn run(report: &Report, testbed: &Testbed) {
    let mut shmeter_by_traffic = Vec::new();
    let mut better_peer_by_traffic = Vec::new();
    for traffic in &TRAFFIC_KINDS {
        let row = format!("{ROW_PREFIX}{}", traffic.name);
        if !report.wants(&row) {
            continue;
        }
        let samples = compare(testbed, traffic, &[Proxy::Shmeter, Proxy::Nginx, Proxy::Haproxy]);
        let (ours, peers) = samples.split_first().unwrap();
        shmeter_by_traffic.push(ours.clone());
        better_peer_by_traffic.push(ours.cheapest_peer(peers).unwrap().clone());
        report.record(&row, "µs", Target::RatioAtMost(1.2), samples);
    }

    let has_run_every_kind = shmeter_by_traffic.len() == TRAFFIC_KINDS.len();
    if has_run_every_kind {
        let means = vec![
            geometric_mean("shmeter", &shmeter_by_traffic),
            geometric_mean("the better peer of each row", &better_peer_by_traffic),
        ];
        report.record(&format!("{ROW_PREFIX}geometric mean"), "µs", Target::RatioAtMost(1.05), means);
    }

    // The true ratio in this row is 1, so its result shows how small a difference the method can detect.
    let control_row = "CPU by traffic, control: shmeter against itself";
    if report.wants(control_row) {
        let samples = compare(testbed, &SMALL_GET, &[Proxy::Shmeter, Proxy::Shmeter]);
        report.record(control_row, "µs", Target::None, samples);
    }
}

/// Returns the microseconds of CPU time per request for each of `proxies`, in the same order.
fn compare(testbed: &Testbed, traffic: &Traffic, proxies: &[Proxy]) -> Vec<Samples> {
    let cores = CoreSplit::begin();
    let mut slices = Slices::new(proxies.iter().map(|proxy| proxy.name()));
    for _ in 0..LAUNCHES {
        let start = |&proxy| LoadedProxy::start(proxy, testbed, traffic, &cores);
        let mut contenders: Vec<LoadedProxy> = proxies.iter().map(start).collect();
        slices.run_launch(&mut contenders, traffic.requests_per_round);
        for contender in contenders {
            contender.finish();
        }
    }
    slices.into_samples()
}

/// A proxy, and a load generator that is paused between slices.
struct LoadedProxy {
    load: LoadGenerator,
    /// How many requests the load generator sends in all.
    requests: usize,
    server: Server,
    /// Each proxy has an upstream of its own, whose count of requests shows how far the load has got.
    upstream: Upstream,
}

impl LoadedProxy {
    fn start(proxy: Proxy, testbed: &Testbed, traffic: &Traffic, cores: &CoreSplit) -> LoadedProxy {
        let upstream = Upstream::start();
        let server = proxy.start(testbed, &upstream);
        server.pin_to(cores.proxy_core);

        // The connections open in the warm-up round. The spare requests keep them from closing in the last
        // round.
        let spare_requests = traffic.requests_per_round / 2;
        let requests = ROUNDS_PER_LAUNCH * traffic.requests_per_round + spare_requests;
        let load = traffic.start(&server, &upstream, requests);
        load.pause();
        LoadedProxy { load, requests, server, upstream }
    }

    /// Sends the spare requests, and checks that every request succeeded, was counted and was passed on.
    fn finish(mut self) {
        self.load.finish();
        self.server.assert_counted(self.requests);
        self.upstream.assert_received(self.requests);
    }
}

impl SlicedLoad for LoadedProxy {
    fn run_slice(&mut self) -> Work {
        self.load.resume();
        thread::sleep(SENDING_TIME);
        self.load.pause();
        thread::sleep(DRAINING_TIME);
        Work { requests: self.upstream.requests_received(), cpu_microseconds: self.server.cpu_microseconds() }
    }
}

/// Combines several rows into one, whose nth sample is the geometric mean of the rows' nth samples.
fn geometric_mean(name: &str, rows: &[Samples]) -> Samples {
    let mean_of_round = |round: usize| {
        let product: f64 = rows.iter().map(|row| row.values[round]).product();
        product.powf(1.0 / rows.len() as f64)
    };
    let rounds = rows[0].values.len();
    Samples::new(name, (0..rounds).map(mean_of_round).collect())
}
