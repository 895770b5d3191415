//! What a writer or a reader is given to work with, and how the master's commands reach it.

use std::cell::Cell;
use std::os::fd::OwnedFd;

use shmeter::Metrics;
use shmeter_pingora::admin::WorkerList;
use tokio::sync::{Notify, mpsc, watch};

use crate::config::Conf;
use crate::net::AcceptGuard;
use crate::supervisor::control::Status;

/// What a writer or a reader needs in order to serve.
pub(super) struct WorkerContext<'a> {
    pub(super) conf: &'static Conf,
    /// The metrics in the zone, the shared-memory file that the whole instance uses.
    pub(super) metrics: Metrics,
    /// The listening sockets for the worker's role.
    pub(super) sockets: Vec<OwnedFd>,
    /// When this guard and all its clones have been dropped, the master is told that the worker has stopped
    /// accepting.
    pub(super) accept_guard: AcceptGuard,
    pub(super) to_master: &'a StatusSender,
    pub(super) commands: &'a CommandState,
}

/// What the master's commands have asked for so far. The worker's main loop in `run.rs` sets these fields,
/// and `writer.rs` or `reader.rs` watches them.
#[derive(Default)]
pub(super) struct CommandState {
    /// Becomes true when the worker must accept no more connections, and exit once its open requests are
    /// done.
    pub(super) draining: watch::Sender<bool>,
    /// Becomes true when the worker must also cut its open requests off.
    pub(super) stopping: watch::Sender<bool>,
    /// For a writer: notified when the access logs must be opened again.
    pub(super) logs_rotated: Notify,
    /// For a reader: the instance's workers, which the reader reports in its API and in `/-/ready`. The list
    /// is empty until the master has sent one.
    pub(super) worker_list: watch::Sender<WorkerList>,
    /// For a reader: whether no other reader will follow, so that this reader must do the last flush.
    pub(super) is_last_reader: Cell<bool>,
}

/// Queues messages for the master.
pub(super) struct StatusSender(pub(super) mpsc::UnboundedSender<Status>);

impl StatusSender {
    pub(super) fn send(&self, status: Status) {
        // The queue is read for as long as this sender exists, so sending cannot fail.
        let _ = self.0.send(status);
    }
}
