//! The reasons for which a `shmeter` command can fail.

use std::io;

use super::api_client::ApiClientError;
use crate::supervisor::master::MasterError;
use crate::supervisor::pid_file::SignalError;
use crate::supervisor::worker::WorkerError;
use shmeter_pingora::ConfError;

/// Why a command failed. The message is printed after `shmeter: `, and the exit status is 1.
#[derive(Debug, thiserror::Error)]
pub(super) enum CommandError {
    /// `-c` was not given, and no conf exists at any of the `searched` default paths.
    #[error("there is no {}; name a conf with -c", .searched.join(" or "))]
    NoConf { searched: &'static [&'static str] },

    /// The conf cannot be read, or has an error.
    #[error(transparent)]
    Conf(#[from] ConfError),

    /// A call to the running instance's API failed.
    #[error(transparent)]
    Api(#[from] ApiClientError),

    /// An argument of `query --label` has no `=`.
    #[error("the label {0:?} is not NAME=VALUE")]
    MalformedLabel(String),

    /// An argument of `query --field` has no `=`.
    #[error("the field {0:?} is not NAME=VALUE")]
    MalformedField(String),

    /// The pages of `usage --csv` have different columns.
    #[error("a reload changed the meters while the usage was being read; try again")]
    MetersChanged,

    /// `top` could not switch the terminal to full-screen mode.
    #[error("cannot use the terminal; try --once: {0}")]
    Terminal(io::Error),

    /// `dump` could not read the zone (the shared-memory file that holds the metrics), or print it.
    #[error(transparent)]
    Dump(shmeter::Error),

    /// `verify` could not open the zone, or found it damaged.
    #[error(transparent)]
    Verify(shmeter::shm::Error),

    /// This process ran as the master, and failed to start or to shut down cleanly.
    #[error(transparent)]
    Master(MasterError),

    /// This process ran as a worker, and failed.
    #[error(transparent)]
    Worker(WorkerError),

    /// `-s` could not signal the master, or the master reported a failure.
    #[error(transparent)]
    Signal(SignalError),

    /// Writing the output, or another system call, failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}
