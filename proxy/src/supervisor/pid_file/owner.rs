//! The master's side of the pid file: creating and locking it, and leaving answers for `shmeter -s` to read.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, OFlags};
use tokio::sync::watch;

use super::file::{self, PidFileError};
use super::outcome::{Change, LatestOutcomes, Outcome};
use super::{reload_file, socket};

/// A starting master cannot make the pid file its own.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the pid file {}: {source}", path.display())]
pub(crate) struct CreatePidFileError {
    path: PathBuf,
    source: PidFileError,
}

impl CreatePidFileError {
    /// Returns whether another process has the file locked: a master, or for a moment a `shmeter -s`.
    pub(crate) fn is_in_use(&self) -> bool {
        match &self.source {
            PidFileError::InUse(_) => true,
            PidFileError::Io(error) => error.kind() == io::ErrorKind::WouldBlock,
            _ => false,
        }
    }
}

/// The pid file of this process, which is the master. Dropping this removes the file, and the socket and the
/// file beside it, through which `shmeter -s` learns outcomes.
#[derive(Debug)]
pub(crate) struct PidFile {
    path: PathBuf,
    /// The lock on this file tells other processes that the master is alive.
    locked_file: File,
    /// `None` if the socket could not be created.
    outcome_socket: Option<UnixListener>,
    outcomes: watch::Sender<LatestOutcomes>,
    follows_killed_master: bool,
    /// The message that `drop` appends to the file after removing it. A `shmeter -s` command that is waiting
    /// for the exit still has the file open, and reads the message from there.
    failure: Option<String>,
}

/// What an upgrade passes to the next program, so that the program can go on with the same [`PidFile`].
pub(crate) struct PidFileParts {
    pub(crate) locked_file: OwnedFd,
    pub(crate) outcome_socket: Option<OwnedFd>,
    pub(crate) outcomes: LatestOutcomes,
}

impl PidFile {
    /// Creates the file, or takes over a file that a killed master has left.
    pub(crate) fn create(path: &Path) -> Result<PidFile, CreatePidFileError> {
        // A master that exits by itself removes its pid file.
        let follows_killed_master = path.exists();
        let locked_file = lock_and_write_pid(path)
            .map_err(|source| CreatePidFileError { path: path.to_owned(), source })?;
        // A killed master may have left the outcome of a reload. Its time is from the monotonic clock, which
        // restarts at a reboot, so `shmeter -s reload` could mistake it for the answer to a new request.
        let _ = fs::remove_file(reload_file::path(path));

        // Some file systems cannot hold a socket, and the instance can run without one.
        let outcome_socket = socket::bind(path).inspect_err(|error| {
            let socket_path = socket::path(path);
            log::warn!("cannot create {}, so `-s upgrade` will not work: {error}", socket_path.display());
        });
        Ok(PidFile {
            path: path.to_owned(),
            locked_file,
            outcome_socket: outcome_socket.ok(),
            outcomes: watch::Sender::default(),
            follows_killed_master,
            failure: None,
        })
    }

    /// Goes on with the pid file at `path`, of which the previous program has handed over `parts`.
    pub(crate) fn from_parts(path: &Path, parts: PidFileParts) -> PidFile {
        PidFile {
            path: path.to_owned(),
            locked_file: parts.locked_file.into(),
            outcome_socket: parts.outcome_socket.map(UnixListener::from),
            outcomes: watch::Sender::new(parts.outcomes),
            follows_killed_master: false,
            failure: None,
        }
    }

    /// Returns copies of what the next program needs for [`PidFile::from_parts`].
    pub(crate) fn share(&self) -> io::Result<PidFileParts> {
        let outcome_socket = self.outcome_socket.as_ref().map(UnixListener::try_clone).transpose()?;
        Ok(PidFileParts {
            locked_file: self.locked_file.try_clone()?.into(),
            outcome_socket: outcome_socket.map(OwnedFd::from),
            outcomes: self.outcomes.borrow().clone(),
        })
    }

    /// Returns whether the file was left by a master that was killed, whose workers may still be dying.
    pub(crate) fn follows_killed_master(&self) -> bool {
        self.follows_killed_master
    }

    /// Starts a task on the current runtime that tells `shmeter -s` the published outcomes.
    pub(crate) fn answer_commands(&self) -> io::Result<()> {
        if let Some(listener) = &self.outcome_socket {
            let listener = tokio::net::UnixListener::from_std(listener.try_clone()?)?;
            tokio::spawn(socket::serve(listener, self.outcomes.subscribe()));
        }
        Ok(())
    }

    /// Makes the outcome of a reload or an upgrade known to the commands that are waiting for it.
    pub(crate) fn publish(&self, change: Change, outcome: Outcome) {
        if change == Change::Reload
            && let Err(error) = reload_file::write(&self.path, &outcome)
        {
            log::warn!("cannot write {}: {error}", reload_file::path(&self.path).display());
        }
        self.outcomes.send_modify(|outcomes| *outcomes.of(change) = Some(outcome));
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
        let _ = fs::remove_file(reload_file::path(&self.path));
        socket::remove(&self.path);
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
