//! The master's side of the pid file: creating and locking it, and leaving answers for `shmeter -s` to read.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, OFlags};

use super::file::{self, PidFileError};
use super::reload_outcome::ReloadOutcome;

/// A starting master cannot make the pid file its own.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the pid file {}: {source}", path.display())]
pub(crate) struct CreatePidFileError {
    path: PathBuf,
    source: PidFileError,
}

/// The pid file of this process, which is the master. Dropping this removes the file, and the `.reload` file
/// beside it, which holds the outcome of the latest reload.
#[derive(Debug)]
pub(crate) struct PidFile {
    path: PathBuf,
    /// The lock on this file tells other processes that the master is alive.
    locked_file: File,
    /// The message that `drop` appends to the file after removing it. A `shmeter -s` command that is waiting
    /// for the exit still has the file open, and reads the message from there.
    failure: Option<String>,
}

impl PidFile {
    /// Creates the file, or takes over a file that a killed master has left.
    pub(crate) fn create(path: &Path) -> Result<PidFile, CreatePidFileError> {
        let locked_file = lock_and_write_pid(path)
            .map_err(|source| CreatePidFileError { path: path.to_owned(), source })?;
        // A killed master may have left the outcome of a reload. Its time is from the monotonic clock, which
        // restarts at a reboot, so `shmeter -s reload` could mistake it for the answer to a new request.
        let _ = fs::remove_file(ReloadOutcome::path(path));
        Ok(PidFile { path: path.to_owned(), locked_file, failure: None })
    }

    /// Makes the outcome of a reload known to the commands that are waiting for it.
    pub(crate) fn publish_reload(&self, outcome: &ReloadOutcome) {
        if let Err(error) = outcome.write(&self.path) {
            log::error!("cannot write {}: {error}", ReloadOutcome::path(&self.path).display());
        }
    }

    /// Removes and unlocks the file. A command that is waiting for the master to exit reports `failure`, if
    /// any.
    pub(crate) fn close(mut self, failure: Option<String>) {
        // `self` is dropped on return, and `drop` does the work.
        self.failure = failure;
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(ReloadOutcome::path(&self.path));
        // The message is written only to a file that has been removed. If the file stayed, with more than a
        // pid in it, the next master would not recognize it as a pid file, and would refuse to start.
        let is_removed = fs::remove_file(&self.path).is_ok();
        if is_removed && let Some(failure) = &self.failure {
            let _ = self.locked_file.write_all(failure.as_bytes());
        }
    }
}

/// Opens or creates the file at `path`, locks it, and replaces its contents with this process's id.
fn lock_and_write_pid(path: &Path) -> Result<File, PidFileError> {
    let mut file = file::open(path, OFlags::RDWR | OFlags::CREATE)?;
    let metadata = file.metadata()?;
    let is_owned_by_this_user = metadata.uid() == rustix::process::geteuid().as_raw();
    if !metadata.is_file() || !is_owned_by_this_user {
        return Err(PidFileError::NotOwnFile);
    }
    if let Some(pid) = file::read_live_pid(&file)? {
        return Err(PidFileError::InUse(pid));
    }

    rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive).map_err(io::Error::from)?;
    file.set_len(0)?;
    file.rewind()?;
    file.write_all(format!("{}\n", std::process::id()).as_bytes())?;
    Ok(file)
}
