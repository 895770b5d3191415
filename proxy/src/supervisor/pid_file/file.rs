//! The operations on a pid file that both the master and the `shmeter -s` command need.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::process::Pid;

/// The most bytes that are read from a pid file, which is more than any pid takes. The limit matters if a
/// conf names some large file as the pid file by mistake.
const MAX_PID_TEXT: u64 = 32;

/// What is wrong with a pid file. Each message is printed after the file's path, so "it" means the file.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PidFileError {
    #[error("it holds something other than a pid")]
    NotAPid,

    /// A starting master has found a device, a pipe or another user's file at the path.
    #[error("it is not a plain file of this user's")]
    NotOwnFile,

    /// A starting master has found the file locked by another master.
    #[error("it belongs to a running instance, with pid {0}")]
    InUse(Pid),

    /// `shmeter -s` has found the file empty or not locked.
    #[error("the master that wrote it has gone")]
    Stale,

    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Returns the path of a file that is named like the pid file, plus `suffix`.
pub(super) fn with_suffix(pid_file: &Path, suffix: &str) -> PathBuf {
    let mut path = pid_file.as_os_str().to_owned();
    path.push(suffix);
    PathBuf::from(path)
}

/// Opens the pid file, or the `.reload` file beside it, which holds the outcome of the latest reload.
///
/// These files may be in a folder that anyone can write to. So a symbolic link is not followed, and a named
/// pipe cannot block the call.
pub(super) fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let descriptor = rustix::fs::open(path, flags, Mode::from_raw_mode(0o644))?;
    Ok(File::from(descriptor))
}

/// Reads a pid file, and returns the pid in it if that master is still alive.
///
/// This leaves `file`'s offset after the pid. A master that fails appends a message to its pid file, so a
/// later read of `file` returns only that message.
pub(super) fn read_live_pid(file: &File) -> Result<Option<Pid>, PidFileError> {
    let text = io::read_to_string(file.take(MAX_PID_TEXT))?;
    if text.is_empty() {
        return Ok(None);
    }
    // Zero and negative numbers are refused, because `kill` takes them to mean whole groups of processes.
    let Ok(pid @ 1..) = text.trim().parse::<i32>() else {
        return Err(PidFileError::NotAPid);
    };
    if !is_locked(file) {
        return Ok(None);
    }
    Ok(Pid::from_raw(pid))
}

/// Returns whether a master holds the lock on `file`, which means that the master is alive.
pub(super) fn is_locked(file: &File) -> bool {
    let is_refused = rustix::fs::flock(file, FlockOperation::NonBlockingLockShared).is_err();
    // Keeping the shared lock would stop the next master from starting.
    let _ = rustix::fs::flock(file, FlockOperation::Unlock);
    is_refused
}
