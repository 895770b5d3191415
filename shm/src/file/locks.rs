//! Open file description locks on a zone, which the kernel releases when their process dies.
//!
//! No write ever takes one. They lie at offsets that have nothing to do with the file's contents:
//!
//! | Offset | Kind | Means |
//! |---|---|---|
//! | `ATTACHED` | shared | the zone is in use |
//! | | exclusive | it is being checked, resized or sealed |
//! | `GATE` | exclusive | someone is finding out whether it is in use, and acting on that |
//! | `RECLAIMER` | exclusive | this is the one reclaimer |
//! | `INSTANCE`, for pid bytes | exclusive | this is the one instance that runs on the zone |
//! | `OWNERS` + id | exclusive | this owner lives |
//! | `BIRTHS` + id | shared | this attachment, or a forked copy of it, is still open |
//!
//! A probe does not see the locks of the open file that it goes through.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_RDLCK, F_UNLCK, F_WRLCK, c_int};

use crate::raw::epoch::{Liveness, OwnerId};

/// Owner ids stay below this.
pub(crate) const MAX_OWNERS: u64 = 1 << 48;

const ATTACHED: u64 = 0;
const RECLAIMER: u64 = 2;
const GATE: u64 = 4;
const INSTANCE: u64 = 1 << 32;
const OWNERS: u64 = 2 * MAX_OWNERS;
const BIRTHS: u64 = 4 * MAX_OWNERS;

/// Opens the same file again, whatever has become of its name, to get locks of its own.
pub(crate) fn reopen(file: impl AsFd) -> io::Result<File> {
    File::options().read(true).write(true).open(format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()))
}

/// Joins the zone's users, and lets the next opener through the gate.
pub(crate) fn attach(file: &File) -> io::Result<()> {
    fcntl(file, F_OFD_SETLKW, F_RDLCK, ATTACHED, 1)?;
    fcntl(file, F_OFD_SETLK, F_UNLCK, GATE, 1).map(drop)
}

/// Becomes the zone's only user, if it has none. Other callers wait until `file` is attached or
/// closed, since they would take a mere check for a user, and join the zone unchecked.
pub(crate) fn try_attach_alone(file: &File) -> io::Result<bool> {
    fcntl(file, F_OFD_SETLKW, F_WRLCK, GATE, 1)?;
    try_lock(file, F_WRLCK, ATTACHED, 1)
}

pub(crate) fn try_reclaimer(file: &File) -> io::Result<bool> {
    try_lock(file, F_WRLCK, RECLAIMER, 1)
}

/// Becomes the zone's instance, or else gives the pid of the one that is.
pub(crate) fn try_instance(file: &File) -> io::Result<Result<(), u32>> {
    // The kernel does not say who has a lock of this kind, so its length does.
    while !try_lock(file, F_WRLCK, INSTANCE, std::process::id().into())? {
        if let Some(pid) = probe(file, INSTANCE, 1)? {
            return Ok(Err(pid as u32));
        }
    }
    Ok(Ok(()))
}

/// Shows that `owner` lives, for as long as `file` is open.
pub(crate) fn mark_alive(file: &File, owner: OwnerId) -> io::Result<()> {
    fcntl(file, F_OFD_SETLK, F_WRLCK, OWNERS + owner.0 % MAX_OWNERS, 1).map(drop)
}

/// Shows that `file` has been attached since `owner` was the newest.
pub(crate) fn mark_birth(file: &File, owner: OwnerId) -> io::Result<()> {
    fcntl(file, F_OFD_SETLK, F_RDLCK, BIRTHS + owner.0 % MAX_OWNERS, 1).map(drop)
}

/// Asks after other open files' locks. A probe that fails counts as finding one.
pub(crate) struct Prober<'a>(pub(crate) &'a File);

impl Liveness for Prober<'_> {
    fn is_alive(&self, owner: OwnerId) -> bool {
        !matches!(probe(self.0, OWNERS + owner.0 % MAX_OWNERS, 1), Ok(None))
    }

    fn any_attached_through(&self, owner: OwnerId) -> bool {
        !matches!(probe(self.0, BIRTHS, owner.0 % MAX_OWNERS + 1), Ok(None))
    }
}

fn try_lock(file: &File, kind: c_int, start: u64, length: u64) -> io::Result<bool> {
    match fcntl(file, F_OFD_SETLK, kind, start, length) {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
        Err(error) => Err(error),
    }
}

/// The length of a lock that another open file has in the range, if there is one.
fn probe(file: &File, start: u64, length: u64) -> io::Result<Option<u64>> {
    let lock = fcntl(file, F_OFD_GETLK, F_WRLCK, start, length)?;
    Ok((c_int::from(lock.l_type) != F_UNLCK).then_some(lock.l_len as u64))
}

fn fcntl(file: &File, command: c_int, kind: c_int, start: u64, length: u64) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start as _,
        l_len: length as _,
        l_pid: 0,
    };
    loop {
        // SAFETY: the descriptor is open, and each of the lock commands takes a pointer to one
        // `flock`, which outlives the call.
        if unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } == 0 {
            return Ok(lock);
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}
