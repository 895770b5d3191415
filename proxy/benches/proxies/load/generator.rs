//! A running `h2load` or `ab`, which can be paused, and whose report is checked when it ends.
//!
//! The benchmark pauses each proxy's generator so that the proxies can take turns at short slices of load.

use std::io::read_to_string;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use shmeter_test_kit::{KillOnDrop, Signal, send_signal, wait_until};

/// Resuming a generator this long after its start fails the benchmark. Otherwise the benchmark would wait for
/// ever for requests that a failed generator or a stalled proxy never completes.
const MAX_LIFETIME: Duration = Duration::from_secs(120);

/// A process that sends a fixed number of requests. It is killed if this value is dropped.
pub struct LoadGenerator {
    process: KillOnDrop,
    started: Instant,
    /// Pieces of text that the generator prints only if every request has succeeded.
    expected_reports: Vec<String>,
}

impl LoadGenerator {
    pub fn start(mut command: Command, expected_reports: Vec<String>) -> LoadGenerator {
        // The report is a few lines, so the pipe holds it until the process has exited.
        command.stdout(Stdio::piped());
        LoadGenerator { process: KillOnDrop::spawn(&mut command), started: Instant::now(), expected_reports }
    }

    /// Stops the generator from sending. Its connections stay open.
    pub fn pause(&self) {
        send_signal(self.process.id(), Signal::STOP);
    }

    pub fn resume(&self) {
        assert!(self.started.elapsed() < MAX_LIFETIME, "the load has failed, or the proxy has stalled");
        send_signal(self.process.id(), Signal::CONT);
    }

    /// Lets the generator send the rest of its requests, and checks that all of them succeeded.
    pub fn finish(mut self) {
        self.resume();
        wait_until("the load generator exits", || self.process.has_exited());
        let report = read_to_string(self.process.stdout.take().unwrap()).unwrap();
        assert!(self.process.wait().unwrap().success(), "the load generator failed:\n{report}");
        for expected in &self.expected_reports {
            assert!(report.contains(expected), "the load generator did not report {expected:?}:\n{report}");
        }
    }
}
