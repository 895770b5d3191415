//! The faults of the soak test, and causing them in a random order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use shmeter_test_kit::{Load, Signal, send_signal, wait_for};

use super::nginx::LuaWriters;
use super::testbed::{Outage, Testbed};
use crate::harness::Instance;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    KillWriter,
    KillReader,
    /// Stops a writer or a reader with `SIGSTOP`, for a moment.
    StopWorker,
    Reload,
    Upgrade,
    KillNginxWorker,
    StopNginxWorker,
    ReloadNginx,
    /// Starts the outage, or ends it if it has been started. Other faults happen while it lasts.
    Toggle(Outage),
}

/// Causes faults in one instance and in the nginx beside it, and counts them.
pub(super) struct FaultInjector<'a> {
    testbed: &'a Testbed,
    instance: &'a Instance<'a>,
    lua_writers: &'a LuaWriters,
    random: fastrand::Rng,
    outages: BTreeSet<Outage>,
    pub(super) counts: BTreeMap<Fault, u32>,
}

impl<'a> FaultInjector<'a> {
    pub(super) fn new(
        testbed: &'a Testbed,
        instance: &'a Instance<'a>,
        lua_writers: &'a LuaWriters,
        seed: u64,
    ) -> FaultInjector<'a> {
        let random = fastrand::Rng::with_seed(seed);
        FaultInjector {
            testbed,
            instance,
            lua_writers,
            random,
            outages: BTreeSet::new(),
            counts: BTreeMap::new(),
        }
    }

    /// Returns how often `fault` has been caused.
    pub(super) fn count(&self, fault: Fault) -> u32 {
        self.counts.get(&fault).copied().unwrap_or(0)
    }

    /// Causes each of `faults` once, in a random order. Before each, checks that requests are being answered.
    pub(super) fn run_round(&mut self, faults: &[Fault], loads: [&Load; 2]) {
        let mut faults = faults.to_vec();
        self.random.shuffle(&mut faults);
        for fault in faults {
            for load in loads {
                load.wait_for_progress();
            }
            self.sleep_up_to_millis(300);
            *self.counts.entry(fault).or_default() += 1;
            self.cause(fault);
        }
    }

    pub(super) fn end_outages(&mut self) {
        for outage in std::mem::take(&mut self.outages) {
            self.testbed.set_outage(outage, false);
        }
    }

    fn cause(&mut self, fault: Fault) {
        match fault {
            Fault::KillWriter => send_signal(self.choose_worker("writer"), Signal::KILL),
            Fault::KillReader => send_signal(self.choose_worker("reader"), Signal::KILL),
            Fault::StopWorker => {
                let role = if self.random.bool() { "writer" } else { "reader" };
                let worker = self.choose_worker(role);
                self.stop_for_a_moment(worker);
            }
            Fault::Reload => {
                self.testbed.configure(self.count(Fault::Reload));
                self.testbed.sandbox.run(&["-s", "reload"]);
            }
            Fault::Upgrade => {
                self.testbed.sandbox.run(&["-s", "upgrade"]);
            }
            Fault::KillNginxWorker => send_signal(self.choose_nginx_worker(), Signal::KILL),
            Fault::StopNginxWorker => {
                let worker = self.choose_nginx_worker();
                self.stop_for_a_moment(worker);
            }
            Fault::ReloadNginx => self.lua_writers.reload(),
            Fault::Toggle(outage) => {
                let was_out = self.outages.remove(&outage);
                if !was_out {
                    self.outages.insert(outage);
                }
                self.testbed.set_outage(outage, !was_out);
            }
        }
    }

    /// Returns the pid of a random worker that has `role`, waiting for a replacement if all have been killed.
    fn choose_worker(&mut self, role: &str) -> u32 {
        wait_for("there is a worker", || {
            let mut workers = self.instance.children();
            workers.retain(|&pid| has_role(pid, role));
            self.random.choice(workers)
        })
    }

    fn choose_nginx_worker(&mut self) -> u32 {
        wait_for("nginx has a worker", || self.random.choice(self.lua_writers.nginx.workers()))
    }

    fn stop_for_a_moment(&mut self, pid: u32) {
        send_signal(pid, Signal::STOP);
        self.sleep_up_to_millis(400);
        send_signal(pid, Signal::CONT);
    }

    fn sleep_up_to_millis(&mut self, limit: u64) {
        std::thread::sleep(Duration::from_millis(self.random.u64(..limit)));
    }
}

/// Tells a worker's role by its command line. The status API would not list an old worker that is finishing
/// its requests after a reload.
fn has_role(pid: u32, role: &str) -> bool {
    let last_argument = format!("{role}\0");
    let command_line = std::fs::read(format!("/proc/{pid}/cmdline"));
    command_line.is_ok_and(|arguments| arguments.ends_with(last_argument.as_bytes()))
}
