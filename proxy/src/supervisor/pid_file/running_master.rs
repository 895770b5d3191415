//! The `shmeter -s` side of the pid file: finding the master, signalling it, and waiting for the outcome.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{Pid, Signal};

use super::file::{self, PidFileError};
use super::outcome::{Change, MonotonicTime, Outcome};
use super::{reload_file, socket};

/// How often `shmeter -s` checks the pid file's lock, and asks for the master's latest outcome.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long to wait for an outcome. The master may first have to end an earlier upgrade, and this is longer
/// than it gives two upgrades.
const OUTCOME_TIMEOUT: Duration = Duration::from_secs(150);

/// Why `shmeter -s` has failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SignalError {
    #[error("not running, by the pid file {}: {source}", path.display())]
    NotRunning { path: PathBuf, source: PidFileError },

    #[error("cannot signal the master, with pid {pid}: {source}")]
    CannotSignal { pid: Pid, source: Errno },

    /// The master has exited, and has left this message about a failure.
    #[error("it has ended, but {0}")]
    ExitedWithFailure(String),

    /// The master has exited, and the pid file cannot be read to see whether it left a message.
    #[error(transparent)]
    ReadFailure(io::Error),

    /// The master has no socket beside its pid file. `SIGUSR2` would kill such a master.
    ///
    /// The Debian package's `postinst` looks for the words "takes a restart".
    #[error(
        "the master, with pid {0}, is too old to upgrade in place, or has lost the socket beside its pid file; \
         no signal was sent, and this upgrade takes a restart"
    )]
    TooOldToUpgrade(Pid),

    #[error("cannot connect to {}: {source}", path.display())]
    CannotConnect { path: PathBuf, source: io::Error },

    /// The master has given up the reload or the upgrade, with this message.
    #[error("{}: {message}", change.failure_notice())]
    ChangeFailed { change: Change, message: String },

    #[error("the master has not answered")]
    TimedOut,

    #[error("the master exited during the {0}")]
    ExitedDuring(Change),
}

/// A master that was alive when its pid file was opened.
#[derive(Debug)]
pub(crate) struct RunningMaster {
    pid: Pid,
    pid_file_path: PathBuf,
    /// The master holds a lock on this file for as long as it lives. A master that exits with a failure
    /// removes the file and then appends a message to it. The file is kept open here so that the lock can be
    /// checked, and the message read, after that removal.
    pid_file: File,
}

impl RunningMaster {
    /// Finds the master whose pid file is at `path`.
    pub(crate) fn find(path: &Path) -> Result<RunningMaster, SignalError> {
        RunningMaster::open(path).map_err(|source| SignalError::NotRunning { path: path.to_owned(), source })
    }

    fn open(path: &Path) -> Result<RunningMaster, PidFileError> {
        let pid_file = file::open(path, OFlags::RDONLY)?;
        let pid = file::read_live_pid(&pid_file)?.ok_or(PidFileError::Stale)?;
        Ok(RunningMaster { pid, pid_file_path: path.to_owned(), pid_file })
    }

    /// Sends the master `signal`, which must be a signal that ends it, and waits for the master to exit.
    pub(crate) fn shut_down(&self, signal: Signal) -> Result<(), SignalError> {
        self.send(signal)?;
        self.wait_for_exit()
    }

    /// Asks the master to reload its conf, and waits until the reload has succeeded or failed.
    pub(crate) fn reload(&self) -> Result<(), SignalError> {
        let requested_at = MonotonicTime::now();
        self.send(Signal::HUP)?;
        self.wait_for_outcome(Change::Reload, requested_at, OUTCOME_TIMEOUT)
    }

    /// Asks the master to have the logs opened again, and does not wait for that.
    pub(crate) fn reopen_logs(&self) -> Result<(), SignalError> {
        self.send(Signal::USR1)
    }

    /// Asks the master to move to the installed program, and waits until that has succeeded or failed.
    pub(crate) fn upgrade(&self) -> Result<(), SignalError> {
        if let Err(source) = socket::connect(&self.pid_file_path, self.pid) {
            return Err(match source.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                    SignalError::TooOldToUpgrade(self.pid)
                }
                _ => SignalError::CannotConnect { path: socket::path(&self.pid_file_path), source },
            });
        }
        let requested_at = MonotonicTime::now();
        self.send(Signal::USR2)?;
        self.wait_for_outcome(Change::Upgrade, requested_at, OUTCOME_TIMEOUT)
    }

    fn send(&self, signal: Signal) -> Result<(), SignalError> {
        rustix::process::kill_process(self.pid, signal)
            .map_err(|source| SignalError::CannotSignal { pid: self.pid, source })
    }

    /// Waits for the master to exit, and returns the failure that the master has left in the pid file, if
    /// any.
    pub(super) fn wait_for_exit(&self) -> Result<(), SignalError> {
        while file::is_locked(&self.pid_file) {
            std::thread::sleep(POLL_INTERVAL);
        }
        // The pid has been read already, and the file's offset is after it, so this reads only what the
        // master has appended.
        let failure = io::read_to_string(&self.pid_file).map_err(SignalError::ReadFailure)?;
        if failure.is_empty() { Ok(()) } else { Err(SignalError::ExitedWithFailure(failure)) }
    }

    /// Waits for the outcome of a `change` that began at or after `requested_at`.
    ///
    /// A change that began earlier may have read the conf before the user's edit, so its outcome is ignored.
    pub(super) fn wait_for_outcome(
        &self,
        change: Change,
        requested_at: MonotonicTime,
        timeout: Duration,
    ) -> Result<(), SignalError> {
        let deadline = Instant::now() + timeout;
        while file::is_locked(&self.pid_file) {
            if let Some(outcome) = self.latest_outcome(change)
                && outcome.began >= requested_at
            {
                return outcome.result.map_err(|message| SignalError::ChangeFailed { change, message });
            }
            if Instant::now() > deadline {
                return Err(SignalError::TimedOut);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Err(SignalError::ExitedDuring(change))
    }

    fn latest_outcome(&self, change: Change) -> Option<Outcome> {
        match socket::ask(&self.pid_file_path, self.pid) {
            Ok(mut outcomes) => outcomes.of(change).take(),
            // An older master has no socket, and writes the outcome of a reload to a file.
            Err(_) if change == Change::Reload => reload_file::read(&self.pid_file_path).ok(),
            Err(_) => None,
        }
    }
}
