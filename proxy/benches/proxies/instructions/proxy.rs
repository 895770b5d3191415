//! Counts the instructions that shmeter's writer, the process that serves requests, executes per request.
//!
//! Only the writer runs under callgrind, valgrind's instruction counter. A library in `LD_PRELOAD`, built
//! from `writer_under_valgrind.c`, restarts the writer there and leaves the other processes alone.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::callgrind::Callgrind;
use super::table::CountTable;
use crate::load::{TRAFFIC_KINDS, TenantClient, Traffic};
use crate::report::Report;
use crate::servers::shmeter::{self, Settings};
use crate::servers::{Addresses, Server, Testbed, Upstream};

/// How many requests are measured for each row of the table whose load comes from [`TenantClient`].
const TENANT_REQUESTS: usize = 3200;

/// Adds a row to `table` for each kind of request that `report` wants.
pub fn count(report: &Report, testbed: &Testbed, table: &mut CountTable) {
    let folder = tempfile::tempdir().unwrap();
    let preload = compile_preload_library(folder.path());

    for traffic in &TRAFFIC_KINDS {
        let row = format!("proxy: {}", traffic.name);
        if report.wants(&row) {
            let proxy = CountedProxy::start(testbed, &preload, &Settings::builtin_metrics());
            table.add(&row, proxy.count_traffic(traffic));
        }
    }

    // The three metrics are a counter, a histogram and a gauge by tenant, in place of the built-in metrics.
    for (row, recording) in [("proxy: three metrics", Recording::On), ("proxy: record off", Recording::Off)] {
        if report.wants(row) {
            let proxy = CountedProxy::start(testbed, &preload, &Settings::three_metrics());
            table.add(row, proxy.count_tenant_requests(recording));
        }
    }
}

/// Compiles `writer_under_valgrind.c` in `folder`, and returns the path of the shared library.
fn compile_preload_library(folder: &Path) -> PathBuf {
    fs::write(folder.join("preload.c"), include_str!("writer_under_valgrind.c")).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o", "preload.so", "preload.c"]).current_dir(folder);
    assert!(compiler.status().unwrap().success());
    folder.join("preload.so")
}

/// Whether requests go to the server block that records metrics, or to the one with `record off`.
#[derive(Clone, Copy)]
enum Recording {
    On,
    Off,
}

/// A running shmeter whose one writer is under callgrind, and its upstream.
struct CountedProxy {
    // The server is dropped first, because its writer makes a last dump in callgrind's folder as it exits.
    server: Server,
    callgrind: Callgrind,
    upstream: Upstream,
}

impl CountedProxy {
    fn start(testbed: &Testbed, preload: &Path, settings: &Settings) -> CountedProxy {
        let upstream = Upstream::start();
        let callgrind = Callgrind::new();
        let mut command = Command::new(&testbed.shmeter);
        command.env("LD_PRELOAD", preload);
        callgrind.attach_to(&mut command);
        let server = shmeter::start_with(command, testbed, upstream.address(), settings);
        CountedProxy { server, callgrind, upstream }
    }

    /// Returns the instructions per request for one kind of traffic.
    ///
    /// Each run of a load generator opens its connections anew, and with TLS that costs as much as hundreds
    /// of requests. So the count for a short run is subtracted from the count for a long one. Both runs open
    /// the same number of connections, so the difference is the cost of the extra requests alone.
    fn count_traffic(mut self, traffic: &Traffic) -> f64 {
        // A round is as many requests as keep a proxy busy for about 50 ms when it is not under callgrind.
        let warm_up_requests = traffic.requests_per_round / 2;
        let short_run_requests = 2 * traffic.requests_in_flight();
        let extra_requests = 2 * traffic.requests_per_round;
        let long_run_requests = short_run_requests + extra_requests;

        self.count_run(traffic, warm_up_requests);
        let short_run = self.count_run(traffic, short_run_requests);
        let long_run = self.count_run(traffic, long_run_requests);

        let requests_sent = warm_up_requests + short_run_requests + long_run_requests;
        self.server.assert_counted(requests_sent);
        self.upstream.assert_received(requests_sent);
        (long_run - short_run) / extra_requests as f64
    }

    /// Returns the instructions for one whole run of a load generator.
    fn count_run(&mut self, traffic: &Traffic, requests: usize) -> f64 {
        let before = self.callgrind.instructions();
        traffic.start(&self.server, &self.upstream, requests).finish();
        self.callgrind.instructions() - before
    }

    /// Returns the instructions per request for small GETs from 100 tenants.
    fn count_tenant_requests(mut self, recording: Recording) -> f64 {
        let Addresses { plain, unrecorded, .. } = self.server.addresses;
        let mut client = match recording {
            Recording::On => TenantClient::connect(plain),
            Recording::Off => TenantClient::connect(unrecorded),
        };
        // This warm-up creates the series and the connections to the upstream, so that neither is measured.
        client.send(TENANT_REQUESTS / 4);

        let before = self.callgrind.instructions();
        client.send(TENANT_REQUESTS);
        let after = self.callgrind.instructions();

        match recording {
            Recording::On => self.server.assert_counted(client.requests_sent()),
            Recording::Off => self.server.assert_counted(0),
        }
        self.upstream.assert_received(client.requests_sent());
        (after - before) / TENANT_REQUESTS as f64
    }
}
