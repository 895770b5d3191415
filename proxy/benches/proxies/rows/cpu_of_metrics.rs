//! Measures the CPU time that metrics and limits add to a small proxied request. It also compares other proxies
//! to shmeter with three declared metrics: a counter, a histogram and a gauge, each by tenant.
//!
//! The proxies that one row of the report compares are its *contenders*. They take turns to serve a short
//! *slice* of requests. A *round* of slices gives one sample for each contender, and each *launch* starts all
//! the servers afresh and runs several rounds. `slices.rs` explains why.
//!
//! Each proxy has one worker. All those workers share one core, and only one is busy at a time. The client
//! and the upstream have another core.

use std::net::SocketAddr;
use std::path::Path;

use super::slices::{LAUNCHES, SlicedLoad, Slices, Work};
use crate::load::TenantClient;
use crate::procfs::CoreSplit;
use crate::report::{Report, Samples, Target};
use crate::servers::shmeter::{self, Settings};
use crate::servers::{Server, Testbed, Upstream, haproxy, nginx, pingora};

/// This many requests keep a proxy busy for about 5 ms.
const REQUESTS_PER_SLICE: usize = 160;
const REQUESTS_PER_ROUND: usize = 10 * REQUESTS_PER_SLICE;

/// What a row compares shmeter with.
#[derive(Clone, Copy)]
enum Peer<'a> {
    /// The same shmeter process, through a server block with `record off`, which turns its metrics off. A
    /// second process could differ from the first by more than the metrics cost.
    RecordOff,
    /// The same shmeter process, through a server block that has no limit and no quota.
    NoLimits,
    /// nginx with the same three metrics, and the path of the Lua library that keeps them.
    NginxWithLua(&'a Path),
    BarePingora,
    BareNginx,
    Haproxy,
}

impl Peer<'_> {
    fn name(self) -> &'static str {
        match self {
            Peer::RecordOff => "record off",
            Peer::NoLimits => "neither",
            Peer::NginxWithLua(_) => "nginx with Lua",
            Peer::BarePingora => "Pingora",
            Peer::BareNginx => "nginx",
            Peer::Haproxy => "HAProxy",
        }
    }

    /// Starts the peer's server, or returns `None` if the peer is shmeter's own process.
    fn start(self, testbed: &Testbed, upstream: &Upstream) -> Option<Server> {
        let upstream = upstream.address();
        match self {
            Peer::RecordOff | Peer::NoLimits => None,
            Peer::NginxWithLua(library) => Some(nginx::start_with_lua(testbed, upstream, library)),
            Peer::BarePingora => Some(pingora::start(upstream)),
            Peer::BareNginx => Some(nginx::start_bare(testbed, upstream)),
            Peer::Haproxy => Some(haproxy::start(testbed, upstream)),
        }
    }
}

/// Measures the rows that `report` wants, and records them there. `lua_library` is a checkout of
/// api7/nginx-lua-prometheus, if the user has given one.
pub fn run(report: &Report, testbed: &Testbed, lua_library: Option<&Path>) {
    let run_row = |row: &str, target: Target, settings: &Settings, peers: &[Peer<'_>]| {
        if report.wants(row) {
            report.record(row, "µs", target, compare(testbed, settings, peers));
        }
    };
    let builtin_metrics = Settings::builtin_metrics();
    let three_metrics = Settings::three_metrics();

    let row = "CPU with metrics: built-in, against none";
    run_row(row, Target::None, &builtin_metrics, &[Peer::RecordOff]);

    let row = "CPU with metrics: three, against none";
    run_row(row, Target::RatioAtMost(1.03), &three_metrics, &[Peer::RecordOff]);

    let row = "CPU with metrics: three, against the same in Lua";
    match lua_library {
        Some(library) => {
            run_row(row, Target::RatioAtMost(1.0), &three_metrics, &[Peer::NginxWithLua(library)])
        }
        None if report.wants(row) => println!("Leaving out nginx with Lua: give scripts/bench --lua PATH.\n"),
        None => {}
    }

    let row = "CPU with metrics: three, against proxies with none";
    run_row(row, Target::None, &three_metrics, &[Peer::BareNginx, Peer::Haproxy]);

    let row = "CPU with metrics: three, against a bare Pingora";
    run_row(row, Target::None, &three_metrics, &[Peer::BarePingora]);

    let row = "CPU with limits: limit_req and a quota, against neither";
    run_row(row, Target::RatioAtMost(1.03), &Settings::limit_and_quota(), &[Peer::NoLimits]);
}

/// Returns the microseconds of CPU time per request for shmeter, and then for each of `peers`.
fn compare(testbed: &Testbed, settings: &Settings, peers: &[Peer<'_>]) -> Vec<Samples> {
    let cores = CoreSplit::begin();
    let peer_names = peers.iter().map(|peer| peer.name());
    let mut slices = Slices::new(std::iter::once("shmeter").chain(peer_names));
    for _ in 0..LAUNCHES {
        let mut upstream = Upstream::start();
        let shmeter = shmeter::start(testbed, upstream.address(), settings);
        let peer_servers: Vec<Option<Server>> =
            peers.iter().map(|peer| peer.start(testbed, &upstream)).collect();

        let mut contenders = vec![LoadedProxy::connect(&shmeter, shmeter.addresses.plain)];
        for peer_server in &peer_servers {
            contenders.push(match peer_server {
                Some(server) => LoadedProxy::connect(server, server.addresses.plain),
                None => LoadedProxy::connect(&shmeter, shmeter.addresses.unrecorded),
            });
        }
        for contender in &contenders {
            contender.server.pin_to(cores.proxy_core);
        }

        slices.run_launch(&mut contenders, REQUESTS_PER_ROUND);

        // Every contender was sent the same number of requests, and shmeter must not count those that went to
        // its `record off` server. For a peer with no metrics, `assert_counted` checks nothing.
        let requests_each = contenders[0].client.requests_sent();
        let counted_servers = if settings.records_both_servers { 2 } else { 1 };
        shmeter.assert_counted(counted_servers * requests_each);
        for server in peer_servers.iter().flatten() {
            server.assert_counted(requests_each);
        }
        upstream.assert_received(requests_each * contenders.len());
    }
    slices.into_samples()
}

/// A client, and the server that it is connected to.
struct LoadedProxy<'a> {
    server: &'a Server,
    client: TenantClient,
    /// The server's CPU time during this client's slices. Two clients may share one server.
    cpu_microseconds: f64,
}

impl LoadedProxy<'_> {
    fn connect(server: &Server, address: SocketAddr) -> LoadedProxy<'_> {
        LoadedProxy { server, client: TenantClient::connect(address), cpu_microseconds: 0.0 }
    }
}

impl SlicedLoad for LoadedProxy<'_> {
    fn run_slice(&mut self) -> Work {
        let before = self.server.cpu_microseconds();
        self.client.send(REQUESTS_PER_SLICE);
        self.cpu_microseconds += self.server.cpu_microseconds() - before;
        Work { requests: self.client.requests_sent(), cpu_microseconds: self.cpu_microseconds }
    }
}
