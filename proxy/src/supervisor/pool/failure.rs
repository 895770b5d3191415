//! The ways in which a worker process can fail, with the words that the master reports them in.

use std::io;
use std::process::ExitStatus;

use shmeter_pingora::admin::Role;

use super::process::GenerationId;

/// A worker's process could not be started.
#[derive(Debug, thiserror::Error)]
#[error("cannot start a {role}: {source}")]
pub(crate) struct SpawnError {
    pub(super) role: Role,
    pub(super) source: io::Error,
}

/// A worker has exited without being told to.
#[derive(Debug, thiserror::Error)]
#[error("the {role} {pid} ended: {cause}")]
pub(crate) struct UnexpectedExit {
    /// The set of workers that this one belongs to. The start makes one generation, and so does each reload.
    pub(crate) generation: GenerationId,
    pub(super) role: Role,
    pub(super) pid: u32,
    pub(super) cause: WorkerFailure,
}

/// Why a worker has ended.
#[derive(Debug, thiserror::Error)]
pub(crate) enum WorkerFailure {
    /// The worker sent this error message before it exited.
    #[error("{0}")]
    Reported(String),

    /// The master killed the worker. In the message, "it" is the worker, which `UnexpectedExit` names first.
    #[error("it {0}")]
    Killed(KillReason),

    /// The master killed a reader that had been told to exit. A reader flushes as it exits, so the kill may
    /// have cut that flush short.
    #[error("a reader {0}")]
    KilledWhileFlushing(KillReason),

    /// A reader that had been told to exit has crashed, or has been killed by someone else.
    #[error("a reader ended before its last flush was done: {0}")]
    CrashedWhileFlushing(ExitStatus),

    /// Nothing is known but how the process exited, as after a crash.
    #[error("{0}")]
    Exited(ExitStatus),

    /// Waiting for the process failed.
    #[error(transparent)]
    Wait(io::Error),
}

/// Why the master kills a worker. Each message completes a sentence whose subject is the worker.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum KillReason {
    /// A starting worker has been silent for longer than `MAX_STARTING_TICKS` allows.
    #[error("has not started in time")]
    StartTimedOut,

    /// A worker that was told to cut its open requests off and exit is still running at its deadline.
    #[error("has not stopped in time")]
    StopTimedOut,

    /// A worker has stopped sending heartbeats.
    #[error("hangs")]
    Hung,
}
