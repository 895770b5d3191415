//! The master's errors: why an instance fails to start or to end cleanly, and why a reload or an upgrade
//! fails.
//!
//! The *zone* is the shared-memory file that holds the metrics. Readers flush it to the *store* (memory or
//! Redis), and ship rows from the store to a *sink*.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use shmeter::shm;
use shmeter_pingora::ConfError;

use crate::http::ServiceError;
use crate::logs::OpenLogError;
use crate::net::Address;
use crate::supervisor::pid_file::CreatePidFileError;
use crate::supervisor::pool::{SpawnError, UnexpectedExit, WorkerFailure};
use crate::supervisor::proxy_definition::UserError;

/// Why the master exits with a failure.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MasterError {
    #[error(transparent)]
    Setup(#[from] SetupError),

    #[error(transparent)]
    PidFile(#[from] CreatePidFileError),

    /// One of the first workers could not be started.
    #[error(transparent)]
    Spawn(#[from] SpawnError),

    /// One of the first workers exited before all of them were ready.
    #[error(transparent)]
    WorkerExited(#[from] UnexpectedExit),

    /// The environment says that an upgrade has started this program, but stdin holds no handoff.
    #[error("SHMETER_UPGRADE is set, but no master has handed anything over: {0}")]
    NoHandoff(io::Error),

    /// An upgrade has failed, and so has the return to the old program.
    #[error("cannot return to the old program after a failed upgrade: {0}")]
    RollBack(Box<UpgradeError>),

    /// With `daemon on`, the master that was started in the background has failed, with this message.
    #[error("{0}")]
    Background(String),

    /// A worker failed while the instance was shutting down.
    #[error(transparent)]
    Shutdown(WorkerFailure),

    /// An exiting reader saved its in-memory store for the next reader to load, and the instance ended before
    /// any reader loaded it.
    #[error("no reader took the memory store over, so its last rows are lost")]
    MemoryStoreLost,

    /// The last flush was incomplete. The next instance that opens the zone flushes the rest.
    #[error("some changes have not reached the store, and wait in the zone")]
    UnflushedChanges,

    /// The zone could not be checked for unflushed changes.
    #[error(transparent)]
    CheckZone(shmeter::Error),

    #[error(transparent)]
    CloseZone(shm::Error),

    /// A system call of the master's own failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a reload has failed. The workers of the old conf go on serving.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReloadError {
    #[error(transparent)]
    Setup(#[from] SetupError),

    /// The new conf changes a setting that is fixed for the life of the master.
    #[error("changing {setting} takes a restart")]
    NeedsRestart { setting: &'static str },

    /// One of the new workers could not be started.
    #[error(transparent)]
    Spawn(#[from] SpawnError),

    /// One of the new workers exited before all of them were ready.
    #[error(transparent)]
    WorkerExited(#[from] UnexpectedExit),

    /// One of the new workers received `SIGTERM`, `SIGQUIT` or `SIGINT`, or had a fault in one of its threads,
    /// before all of them were ready.
    #[error("a new worker was signalled to end, or one of its threads has failed")]
    WorkerRetired,

    #[error("the instance is shutting down")]
    ShuttingDown,
}

/// Why an upgrade has failed. The old program and its workers go on serving.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UpgradeError {
    /// An upgrade loads the conf and starts workers, so it can fail in every way that a reload can.
    #[error(transparent)]
    Reload(#[from] ReloadError),

    #[error("cannot run {}: {source}", program.display())]
    Execute { program: PathBuf, source: io::Error },

    /// The new program has crashed, or is not a version of shmeter that can be upgraded to.
    #[error("the new program ended without taking over ({status}){}", quote_output(stderr))]
    Exited { status: ExitStatus, stderr: String },

    #[error("the new program has not answered in {} seconds", .0.as_secs())]
    Hung(Duration),

    #[error("the program has panicked while it loaded the conf")]
    Panicked,

    /// The installed file is a script that starts the program as its child, which cannot become the master.
    #[error("the new program runs shmeter as another process; a script must run it with `exec`")]
    RunsAsChild,

    #[error("the two programs have no upgrade protocol in common, so this upgrade takes a restart")]
    UnknownProtocol,

    #[error("the program's file changed again during the upgrade")]
    ProgramChanged,

    /// The new program has given up, with this message.
    #[error("{0}")]
    Refused(String),

    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<SetupError> for UpgradeError {
    fn from(error: SetupError) -> UpgradeError {
        UpgradeError::Reload(error.into())
    }
}

fn quote_output(output: &str) -> String {
    if output.is_empty() { String::new() } else { format!(", and said: {output}") }
}

/// Why the master cannot load a conf and open what the conf needs, whether at the start or in a reload.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    #[error(transparent)]
    Conf(#[from] ConfError),

    #[error(transparent)]
    Log(#[from] OpenLogError),

    #[error("cannot listen on {address}: {source}")]
    Listen { address: Address, source: io::Error },

    #[error(transparent)]
    Zone(#[from] shm::Error),

    #[error("cannot give the zone to the workers' user: {0}")]
    ZoneOwner(io::Error),

    /// A metric cannot be declared in the zone, or removed from it.
    #[error(transparent)]
    Metrics(#[from] shmeter::Error),

    /// A feature of the reverse proxy cannot work with the conf, as when an access log cannot be opened.
    #[error(transparent)]
    Service(#[from] ServiceError),

    /// The function that builds a user's own proxy has failed.
    #[error(transparent)]
    CustomProxy(UserError),
}
