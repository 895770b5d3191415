//! The file locks that show who is using a zone.
//!
//! Reading and writing records takes no lock. These locks serve to open a zone safely, and to find out
//! whether a process is alive, since the kernel releases a process's locks when it dies.
//!
//! They are Linux's *open file description* (OFD) locks. Such a lock covers a range of bytes, and
//! belongs to one opening of the file. It lasts until the last descriptor for that opening is closed,
//! including the copies in forked children. The ranges used here are only names for the locks, and have
//! nothing to do with the contents of the file.
//!
//! | Offset | Kind | Meaning |
//! |---|---|---|
//! | `IN_USE` | shared | The zone is in use. |
//! | `IN_USE` | exclusive | The zone is being checked or resized, or its last user is storing a checksum. |
//! | `OPENING` | exclusive | A process is finding out whether the zone is in use, and acting on that. |
//! | `RECLAIMER` | exclusive | The holder is the zone's one reclaimer. |
//! | `INSTANCE` | exclusive | Stops a second copy of a program, like a pid file. Its length is the pid. |
//! | `OWNERS` + id | exclusive | The owner with this id is alive. |
//! | `ATTACHMENTS` + id | shared | The attachment that began with this owner id is still open. |
//!
//! An *attachment* is one opening of the zone by a process, and an *owner id* is its identity in the
//! zone. The last two locks differ after a fork. The child takes a new owner id and gives up its copy of
//! the parent's `OWNERS` lock. But it keeps the `ATTACHMENTS` lock, because it may still use the tables
//! that the parent had opened.
//!
//! A probe for a lock does not see the locks of the open file that it goes through. A lock that its own
//! process must be able to see is therefore taken on another opening of the file. See [`reopen`].

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_RDLCK, F_UNLCK, F_WRLCK, c_int};

use crate::raw::owner::{Liveness, OwnerId};

/// Owner ids stay below this number, unless the zone is damaged.
pub(crate) const MAX_OWNERS: u64 = 1 << 48;

// The offsets of the locks. All builds that share a zone must agree on them. `IN_USE`, `RECLAIMER` and
// `OPENING` are one byte each. The other offsets each have room after them for any pid or owner id, so that
// no two kinds of lock overlap.
const IN_USE: u64 = 0;
const RECLAIMER: u64 = 2;
const OPENING: u64 = 4;
const INSTANCE: u64 = 1 << 32;
const OWNERS: u64 = 2 * MAX_OWNERS;
const ATTACHMENTS: u64 = 4 * MAX_OWNERS;

/// The bytes that a lock covers.
#[derive(Clone, Copy)]
struct ByteRange {
    start: u64,
    length: u64,
}

impl ByteRange {
    fn single(offset: u64) -> ByteRange {
        ByteRange { start: offset, length: 1 }
    }

    /// Returns the byte for `owner` among the locks that start at `base`. The modulo keeps the byte among
    /// those locks even if a damaged zone gives an id that is too large.
    fn for_owner(base: u64, owner: OwnerId) -> ByteRange {
        ByteRange::single(base + owner.0 % MAX_OWNERS)
    }
}

/// Opens the same file again, even if it has been renamed or removed. Unlike a duplicated descriptor,
/// the result shares no locks with `file`.
pub(crate) fn reopen(file: impl AsFd) -> io::Result<File> {
    let path = format!("/proc/self/fd/{}", file.as_fd().as_raw_fd());
    File::options().read(true).write(true).open(path)
}

/// Makes `file` one of the zone's users, after waiting for any process that has the zone exclusively.
///
/// If `file` itself has the zone exclusively, its lock becomes a shared one. Any process that is waiting
/// for `file` in [`try_attach_exclusively`] then goes on.
pub(crate) fn attach(file: &File) -> io::Result<()> {
    fcntl(file, F_OFD_SETLKW, F_RDLCK, ByteRange::single(IN_USE))?;
    fcntl(file, F_OFD_SETLK, F_UNLCK, ByteRange::single(OPENING))?;
    Ok(())
}

/// Makes `file` the zone's only user, if the zone has none. Returns whether it did.
///
/// Whatever the result, `file` keeps the `OPENING` lock, so other callers wait until `file` is closed or
/// passed to [`attach`]. Without that wait, they would mistake the lock of a process that is only checking
/// the zone for the lock of a user. They would then join the zone without checking it.
pub(crate) fn try_attach_exclusively(file: &File) -> io::Result<bool> {
    fcntl(file, F_OFD_SETLKW, F_WRLCK, ByteRange::single(OPENING))?;
    try_lock_exclusively(file, ByteRange::single(IN_USE))
}

/// Returns whether the zone has an attachment. Unlike a lock on `IN_USE`, an attachment shows that the zone has been
/// checked.
pub(crate) fn has_attachment(file: &File) -> io::Result<bool> {
    Ok(find_other_lock(file, ByteRange { start: ATTACHMENTS, length: MAX_OWNERS })?.is_some())
}

/// Takes the reclaimer's lock, unless it is taken already. Returns whether it did.
pub(crate) fn try_lock_reclaimer(file: &File) -> io::Result<bool> {
    try_lock_exclusively(file, ByteRange::single(RECLAIMER))
}

/// The outcome of [`try_lock_instance`].
pub(crate) enum InstanceLock {
    Acquired,
    HeldBy { pid: u32 },
}

/// Takes the instance lock, or else finds out which process took it.
pub(crate) fn try_lock_instance(file: &File) -> io::Result<InstanceLock> {
    // The kernel does not report which process has an OFD lock, but it does report the lock's length.
    // So the length is the process id. Any two such locks conflict, as they share their first byte.
    let range = ByteRange { start: INSTANCE, length: std::process::id().into() };
    loop {
        if try_lock_exclusively(file, range)? {
            return Ok(InstanceLock::Acquired);
        }
        // If the probe finds no lock, the other instance has just ended, and it is worth trying again.
        if let Some(lock) = find_other_lock(file, ByteRange::single(INSTANCE))? {
            return Ok(InstanceLock::HeldBy { pid: lock.length as u32 });
        }
    }
}

/// Returns whether another open file has the instance lock.
pub(crate) fn is_instance_locked(file: &File) -> io::Result<bool> {
    Ok(find_other_lock(file, ByteRange::single(INSTANCE))?.is_some())
}

/// Shows that `owner` is alive, for as long as `file` is open.
pub(crate) fn mark_owner_alive(file: &File, owner: OwnerId) -> io::Result<()> {
    fcntl(file, F_OFD_SETLK, F_WRLCK, ByteRange::for_owner(OWNERS, owner))?;
    Ok(())
}

/// Shows that the attachment that began with the id `owner` exists, for as long as `file` is open.
pub(crate) fn mark_attachment_open(file: &File, owner: OwnerId) -> io::Result<()> {
    fcntl(file, F_OFD_SETLK, F_RDLCK, ByteRange::for_owner(ATTACHMENTS, owner))?;
    Ok(())
}

/// Finds out which owners (attached processes) exist, by probing for their locks through an open file of
/// the zone.
pub(crate) struct LockProber<'a>(pub(crate) &'a File);

impl LockProber<'_> {
    /// Returns whether another open file has a lock in `range`. A probe that fails counts as finding
    /// one, because it is never safe to take a living process for dead.
    fn may_be_locked(&self, range: ByteRange) -> bool {
        match find_other_lock(self.0, range) {
            Ok(lock) => lock.is_some(),
            Err(_) => true,
        }
    }
}

impl Liveness for LockProber<'_> {
    fn is_alive(&self, owner: OwnerId) -> bool {
        self.may_be_locked(ByteRange::for_owner(OWNERS, owner))
    }

    fn any_attached_up_to(&self, newest: OwnerId) -> bool {
        self.may_be_locked(ByteRange { start: ATTACHMENTS, length: newest.0 % MAX_OWNERS + 1 })
    }
}

/// Takes an exclusive lock without waiting. Returns `false` if another open file has a lock in `range`.
fn try_lock_exclusively(file: &File, range: ByteRange) -> io::Result<bool> {
    match fcntl(file, F_OFD_SETLK, F_WRLCK, range) {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Returns the whole range of a lock that another open file has within `range`, if there is one.
fn find_other_lock(file: &File, range: ByteRange) -> io::Result<Option<ByteRange>> {
    // This asks what would conflict with an exclusive lock, and any other lock would.
    let lock = fcntl(file, F_OFD_GETLK, F_WRLCK, range)?;
    if c_int::from(lock.l_type) == F_UNLCK {
        return Ok(None);
    }
    Ok(Some(ByteRange { start: lock.l_start as u64, length: lock.l_len as u64 }))
}

/// Runs one of the lock commands of `fcntl(2)`, and repeats it if a signal interrupts it. Returns the
/// `flock` structure, in which `F_OFD_GETLK` leaves its answer.
fn fcntl(file: &File, command: c_int, lock_type: c_int, range: ByteRange) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: lock_type as _,
        l_whence: libc::SEEK_SET as _,
        l_start: range.start as _,
        l_len: range.length as _,
        l_pid: 0,
    };
    loop {
        // SAFETY: the descriptor is open, and each of the lock commands takes a pointer to one
        // `flock`, which outlives the call.
        let status = unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) };
        if status == 0 {
            return Ok(lock);
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}
