//! The file system operations that opening a zone needs, none of which depends on a zone's contents.
//!
//! Zones often live in a folder that every user can write to, such as `/dev/shm`. So whatever is found
//! at a zone's path is distrusted until it is known to be a regular file of the current user.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;

use rustix::fs::{FallocateFlags, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use tempfile::NamedTempFile;

use crate::error::Error;

/// How the name of a file starts while a zone is being built in it.
const TEMPORARY_PREFIX: &str = ".shmeter-unfinished-";
/// The unit in which `stat` counts the blocks that a file occupies.
const STAT_BLOCK_BYTES: u64 = 512;

static TRUSTED_USER: OnceLock<u32> = OnceLock::new();

/// Makes this process accept a zone that belongs to the user `uid`, as well as its own user's.
///
/// This is for a supervisor that runs as root, and gives its zone to the user that its workers run as. Only
/// the first call has an effect.
pub fn trust_zones_of(uid: u32) {
    TRUSTED_USER.get_or_init(|| uid);
}

/// Opens the file at `path`, provided that it is a regular file, belongs to the current user, and is
/// not a symlink. `access` is [`OFlags::RDONLY`] or [`OFlags::RDWR`].
pub(crate) fn open_private_file(path: &Path, access: OFlags) -> Result<File, Error> {
    // Without NONBLOCK, opening a FIFO would hang before the FIFO could be refused.
    let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = match rustix::fs::open(path, flags, Mode::empty()) {
        Ok(descriptor) => File::from(descriptor),
        Err(Errno::LOOP) => return Err(Error::foreign(path, "it is a symlink")),
        Err(errno) => return Err(Error::Io { path: path.into(), cause: errno.into() }),
    };
    let metadata = file.metadata().map_err(Error::io(path))?;
    if !metadata.is_file() {
        return Err(Error::foreign(path, "it is not a regular file"));
    }
    let owner = metadata.uid();
    if owner != rustix::process::geteuid().as_raw() && TRUSTED_USER.get() != Some(&owner) {
        return Err(Error::foreign(path, "it belongs to another user"));
    }
    Ok(file)
}

/// Returns whether `path` still leads to `file`. It does not if the file has been removed, renamed or
/// replaced.
pub(crate) fn is_still_at(file: &File, path: &Path) -> io::Result<bool> {
    let at_path = path.symlink_metadata();
    let opened = file.metadata()?;
    Ok(at_path.is_ok_and(|at_path| is_same_file(&at_path, &opened)))
}

fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    a.dev() == b.dev() && a.ino() == b.ino()
}

/// Creates a temporary file in the same folder as `path`, so that it can later be renamed to `path`.
///
/// A process that is killed while it builds a zone leaves its temporary file behind. To tell such files
/// from those still in use, each is locked with `flock` while it is open. This function first removes
/// any that are not locked.
pub(crate) fn create_temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    };
    remove_abandoned_temporaries(folder);
    loop {
        let temporary = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(folder)?;
        rustix::fs::flock(temporary.as_file(), FlockOperation::LockExclusive)?;
        // Another process may have taken the file for abandoned in the moment before it was locked.
        let was_removed = temporary.as_file().metadata()?.nlink() == 0;
        if !was_removed {
            return Ok(temporary);
        }
    }
}

/// Removes the temporary files in `folder` that no process has locked. Errors are ignored, because a
/// file that stays behind only wastes space.
fn remove_abandoned_temporaries(folder: &Path) {
    let Ok(entries) = folder.read_dir() else {
        return;
    };
    for entry in entries.flatten() {
        let is_temporary = entry.file_name().as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes());
        if is_temporary
            && let Ok(file) = open_private_file(&entry.path(), OFlags::RDWR)
            && rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive).is_ok()
        {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

/// Makes the file system allocate the first `size` bytes of `file`, and extends the file if necessary.
///
/// A full file system is then an error now, and not a `SIGBUS` when some page is first written.
pub(crate) fn reserve_space(file: &File, path: &Path, size: u64) -> Result<(), Error> {
    let file_system = rustix::fs::fstatvfs(file).map_err(Error::io(path))?;
    let available = file_system.f_bavail.saturating_mul(file_system.f_frsize);
    let allocated = file.metadata().map_err(Error::io(path))?.blocks() * STAT_BLOCK_BYTES;
    let needed = size.saturating_sub(allocated);
    let no_space = || Error::NoSpace { path: path.into(), size, available };

    // The free space is checked first, because on a tmpfs `fallocate` would take memory for all of that space
    // before failing. A tmpfs that has no size limit reports a total of 0 blocks.
    let has_size_limit = file_system.f_blocks != 0;
    if has_size_limit && needed > available {
        return Err(no_space());
    }
    match rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, FallocateFlags::empty(), 0, size)) {
        Ok(()) => Ok(()),
        Err(Errno::NOSPC) => Err(no_space()),
        Err(errno) => Err(Error::Io { path: path.into(), cause: errno.into() }),
    }
}
