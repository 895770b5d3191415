//! What the worker pool needs from the outside world: starting processes, commanding them, and hearing from
//! them.
//!
//! The master implements these traits with real processes, and the pool's tests implement them with fakes.

use std::io;
use std::process::ExitStatus;

use shmeter_pingora::admin::Role;

use crate::supervisor::control::{Command, Status};

/// The two roles that a worker can have, in the order in which the workers are started.
pub(crate) const ROLES: [Role; 2] = [Role::Reader, Role::Writer];

/// Identifies a *generation*: one loading of the conf, and the workers that run with that conf.
///
/// Each attempt at a reload makes a new generation. During a reload, workers of two or more generations run
/// at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GenerationId(u64);

impl GenerationId {
    /// The generation with which the master starts.
    pub(crate) const FIRST: GenerationId = GenerationId(0);

    pub(crate) const fn next(self) -> GenerationId {
        GenerationId(self.0 + 1)
    }
}

/// Starts the workers of one generation.
pub(crate) trait Spawner {
    type Process: WorkerProcess;

    fn generation(&self) -> GenerationId;

    /// Returns how many workers of `role` the generation's conf asks for.
    fn worker_count(&self, role: Role) -> u32;

    /// Starts one worker. Whatever then happens to the worker must be passed to the pool as a [`ChildEvent`].
    fn spawn(&self, role: Role) -> io::Result<Self::Process>;

    /// Records in the metrics that a worker of `role` has been started to replace another.
    fn count_restart(&self, role: Role);
}

/// A worker's process. No method waits for the process, so a worker that hangs cannot hold up the master.
pub(crate) trait WorkerProcess {
    fn pid(&self) -> u32;

    /// Queues `command` for the worker. A command to a worker that has exited is dropped.
    fn send(&self, command: Command);

    /// Requests that the process be killed with `SIGKILL`. The exit arrives later, as a `ChildEvent`.
    fn kill(&self);
}

/// Something that has happened to the worker with the process id `pid`.
pub(crate) enum ChildEvent {
    /// The worker has sent a message.
    Status { pid: u32, status: Status },
    /// The process has exited, or waiting for it has failed. This is always a worker's last event.
    Exited { pid: u32, exit: io::Result<ExitStatus> },
}
