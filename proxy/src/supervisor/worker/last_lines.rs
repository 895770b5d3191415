//! Writing out a worker's logs before the worker exits.
//!
//! A log that works gets all of its lines. A log that is slow or blocked delays the exit only a little, and
//! the lines that it has not taken are counted as dropped.

use std::time::{Duration, Instant};

use shmeter_pingora::admin::Role;

use super::context::CommandState;
use crate::logs::{self, LossReporter};

/// How long a writer that has drained waits for a log that is slow, but is still taking lines.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// The same wait for a reader, or for a writer that has been told to stop. Together with `REPORT_TIMEOUT`, this
/// is well within the second after which the master kills such a writer.
const STOP_TIMEOUT: Duration = Duration::from_millis(400);
/// How long the message about the dropped lines has to reach the error log.
const REPORT_TIMEOUT: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Waits for the queued lines to be written, and reports any that were not.
pub(super) async fn write(role: Role, commands: &CommandState, losses: &LossReporter) {
    let began = Instant::now();
    let timeout = || {
        let is_draining_writer = role == Role::Writer && !*commands.stopping.borrow();
        if is_draining_writer { DRAIN_TIMEOUT } else { STOP_TIMEOUT }
    };
    while logs::poll_flush() && began.elapsed() < timeout() {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    logs::drop_unwritten_lines();
    losses.report_last();
    logs::flush(REPORT_TIMEOUT);
}
