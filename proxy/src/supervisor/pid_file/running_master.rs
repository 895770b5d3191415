//! The `shmeter -s` side of the pid file: finding the master, signalling it, and waiting for the outcome.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{Pid, Signal};

use super::file::{self, PidFileError};
use super::reload_outcome::{MonotonicTime, ReloadOutcome};

/// How often `shmeter -s` checks the pid file's lock, and the `.reload` file in which the master records the
/// outcome of its latest reload.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long to wait for the outcome of a reload. This is longer than the master gives new workers to start.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(90);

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

    /// The master has rejected the reload, with this message.
    #[error("the reload failed, and the old conf goes on: {0}")]
    ReloadFailed(String),

    #[error("the master has not answered")]
    ReloadTimedOut,

    #[error("the master exited before it had reloaded")]
    ExitedDuringReload,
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
        self.wait_for_reload(requested_at, RELOAD_TIMEOUT)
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

    /// Waits for the outcome of a reload that began at or after `requested_at`.
    ///
    /// A reload that began earlier may have read the conf before the user's edit, so its outcome is ignored.
    pub(super) fn wait_for_reload(
        &self,
        requested_at: MonotonicTime,
        timeout: Duration,
    ) -> Result<(), SignalError> {
        let deadline = Instant::now() + timeout;
        while file::is_locked(&self.pid_file) {
            if let Ok(outcome) = ReloadOutcome::read(&self.pid_file_path)
                && outcome.began >= requested_at
            {
                return outcome.result.map_err(SignalError::ReloadFailed);
            }
            if Instant::now() > deadline {
                return Err(SignalError::ReloadTimedOut);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Err(SignalError::ExitedDuringReload)
    }
}
