//! Opening a zone: getting from a path to a mapped file that is safe to use.
//!
//! If there is nothing at the path, a new zone is created. If there is something other than a zone, it
//! is refused and left alone. What happens to a zone depends on whether it is in use:
//!
//! | At the path | If no process has it open | If it is in use |
//! |---|---|---|
//! | A zone of the right size | It is checked, and then used. | It is shared with its other users. |
//! | A zone of another size | It is checked, and copied into a new zone. | It is refused, or adopted. |
//! | A damaged zone | It is renamed, and a new zone is created. | Damage to its header is an error. |
//!
//! A new zone is built under a temporary name and then moved into place, so no process ever opens a
//! half-built zone. Any number of processes may open one path at the same time. When the file at the
//! path changes during an attempt, the attempt is abandoned and made again.
//!
//! An *attachment* is one opening of the zone by a process, and a zone is *in use* while it has at least one
//! attachment.

use std::fs::{File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::OFlags;
use tempfile::NamedTempFile;

use crate::error::Error;
use crate::file::fs::{create_temporary_beside, is_still_at, open_private_file, reserve_space};
use crate::file::layout::Layout;
use crate::file::locks::{self, InstanceLock};
use crate::file::mapping::Mapping;
use crate::file::pages::request_huge_pages;
use crate::file::preamble::Preamble;
use crate::file::{resize, resume, verify};
use crate::sync::Ordering::Relaxed;
use crate::usage::Usage;
use crate::zone::Zone;

/// What [`OpenOptions::open`] found at the path, and so where the zone's contents came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// There was no file, so the zone is new and empty.
    Created,
    /// There was a zone of the requested size, which keeps its contents.
    Existing,
    /// There was a zone of another size. Its contents have been copied into the new zone.
    #[non_exhaustive]
    Resized {
        /// The size of the old zone in bytes.
        from: u64,
    },
    /// There was a damaged zone. It has been renamed, and the zone at the path is new and empty.
    #[non_exhaustive]
    Replaced {
        /// What was wrong with the old zone.
        damage: String,
        /// The path that the old zone has now.
        set_aside: PathBuf,
    },
}

impl Zone {
    /// Opens the zone at `path`, creating it with `size` bytes if there is none. The size must be from
    /// 1 MiB to 64 GiB.
    ///
    /// If no process has the zone open, it is checked first. A damaged zone is renamed, by adding
    /// `.damaged` to its path, and a new one is created. A zone of another size is resized, and keeps
    /// its contents. To find out whether either happened, use [`OpenOptions`].
    ///
    /// A symlink, another user's file and a file that is not a zone are refused and left alone.
    pub fn open(path: impl AsRef<Path>, size: u64) -> Result<Zone, Error> {
        let (zone, _origin) = OpenOptions::new(size).open(path)?;
        Ok(zone)
    }
}

/// Opens a zone like [`Zone::open`], but can keep out a second instance of the program, and reports the
/// [`Origin`].
#[derive(Clone, Debug)]
pub struct OpenOptions {
    size: u64,
    /// Whether to take the instance lock, a file lock that keeps out a second instance of the program.
    instance: bool,
    /// Whether to accept a zone that is in use at another size.
    adopts_size: bool,
}

/// The outcome of one attempt to open a zone.
enum Attempt {
    Opened(Zone),
    /// The file at the path has changed, so the attempt must be made again.
    Retry,
}

/// Whether any other attachment is using a zone that is being opened.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    /// The zone has no other user, and other openers are kept waiting. It can be checked or replaced.
    Exclusive,
    /// The zone is in use. Its first user has checked it.
    Shared,
}

/// A new zone that this process has open, but has not been moved to its path yet.
struct NewZone {
    zone: Zone,
    temporary_file: NamedTempFile,
}

impl OpenOptions {
    /// Returns the options for a zone of `size` bytes.
    pub fn new(size: u64) -> Self {
        OpenOptions { size, instance: false, adopts_size: false }
    }

    /// Claims to be the only instance of a program that is running on the zone, as a pid file would.
    ///
    /// While the zone stays open, another open that makes this claim fails with [`Error::Instance`].
    /// An open that does not make the claim still succeeds.
    #[must_use]
    pub fn instance(mut self, instance: bool) -> Self {
        self.instance = instance;
        self
    }

    /// Shares a zone that is in use at another size, where the default is to fail with
    /// [`Error::InUseAtSize`]. A zone that is not in use is still resized.
    #[must_use]
    pub fn adopt_size(mut self, adopts_size: bool) -> Self {
        self.adopts_size = adopts_size;
        self
    }

    /// Opens the zone at `path`, as [`Zone::open`] describes, and also returns what was found there.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<(Zone, Origin), Error> {
        let path = path.as_ref();
        // An invalid size is refused before any file is touched.
        Layout::for_size(self.size)?;

        // The origin outlasts an attempt. One attempt renames a damaged zone, and the next creates
        // its replacement, which must be reported as `Replaced`.
        let mut origin = Origin::Created;
        loop {
            let attempt = match open_private_file(path, OFlags::RDWR) {
                Ok(file) => self.open_existing(file, path, &mut origin)?,
                Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => self.create(path)?,
                Err(error) => return Err(error),
            };
            if let Attempt::Opened(zone) = attempt {
                return Ok((zone, origin));
            }
        }
    }

    /// Creates an empty zone at `path`, unless another process creates one there first.
    fn create(&self, path: &Path) -> Result<Attempt, Error> {
        let new = self.build(path, Preamble::new(self.size))?;
        match new.temporary_file.persist_noclobber(path) {
            Ok(_) => Ok(Attempt::Opened(new.zone)),
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(Attempt::Retry),
            Err(failure) => Err(Error::Io { path: path.into(), cause: failure.error }),
        }
    }

    /// Opens the zone in `file`, which was found at `path`, and notes in `origin` what became of it.
    fn open_existing(&self, file: File, path: &Path, origin: &mut Origin) -> Result<Attempt, Error> {
        let instance_lock = self.lock_instance(&file, path)?;
        let access = lock_for_opening(&file).map_err(Error::io(path))?;
        // While this process waited for the lock, another may have resized or renamed the zone.
        if !is_still_at(&file, path).map_err(Error::io(path))? {
            return Ok(Attempt::Retry);
        }

        let mapping = match map_and_check(&file, path, access) {
            Ok(mapping) => mapping,
            Err(Error::Damaged { damage, .. }) if access == Access::Exclusive => {
                let set_aside = rename_damaged_zone(path)?;
                *origin = Origin::Replaced { damage, set_aside };
                return Ok(Attempt::Retry);
            }
            Err(error) => return Err(error),
        };

        let actual_size = mapping.preamble.size;
        let is_size_adopted = self.adopts_size && access == Access::Shared;
        if actual_size != self.size && !is_size_adopted {
            if access == Access::Shared {
                return Err(Error::InUseAtSize { path: path.into(), actual: actual_size, size: self.size });
            }
            let zone = self.resize(&mapping, path)?;
            *origin = Origin::Resized { from: actual_size };
            return Ok(Attempt::Opened(zone));
        }

        // A zone that was copied into place may be readable by other users.
        file.set_permissions(Permissions::from_mode(0o600)).map_err(Error::io(path))?;
        if access == Access::Exclusive {
            resume::prepare_for_reuse(mapping.memory());
            request_huge_pages(&file, actual_size);
        }
        *origin = Origin::Existing;
        let zone = Zone::attach(file, path, instance_lock)?;
        Ok(Attempt::Opened(zone))
    }

    /// Replaces the zone at `path`, which is mapped as `old`, with a copy of the requested size.
    fn resize(&self, old: &Mapping, path: &Path) -> Result<Zone, Error> {
        let new = self.build(path, Preamble { size: self.size, ..old.preamble })?;
        if resize::copy_contents(old.memory(), new.zone.memory()).is_err() {
            let used = Usage::measure(old).used;
            return Err(Error::DoesNotFit { path: path.into(), used, size: self.size });
        }
        // The rename removes the old file, so the copy must be on disk and not only in the page cache.
        new.temporary_file.as_file().sync_all().map_err(Error::io(path))?;
        if let Err(failure) = new.temporary_file.persist(path) {
            return Err(Error::Io { path: path.into(), cause: failure.error });
        }
        Ok(new.zone)
    }

    /// Builds an empty zone in a temporary file beside `path`, and attaches to it.
    fn build(&self, path: &Path, preamble: Preamble) -> Result<NewZone, Error> {
        let temporary_file = create_temporary_beside(path).map_err(Error::io(path))?;
        let file = temporary_file.as_file();
        reserve_space(file, path, self.size)?;
        request_huge_pages(file, self.size);
        preamble.write(file).map_err(Error::io(path))?;
        // The preamble is the header at the start of the file. Everything after it starts as 0, except for
        // the *epoch*, a counter that a thread copies into the zone while it is using records. A copy of 0
        // means "not using records", so the epoch starts at 1 (see `raw/epoch.rs`).
        Mapping::shared(file, path)?.memory().control.epoch.0.store(1, Relaxed);

        // Unlike a duplicated descriptor, a reopened file shares no file locks with the original.
        let attached_file = locks::reopen(file).map_err(Error::io(path))?;
        let instance_lock = self.lock_instance(file, path)?;
        let zone = Zone::attach(attached_file, path, instance_lock)?;
        Ok(NewZone { zone, temporary_file })
    }

    /// Takes the instance lock if the options ask for it, and returns the open file that has the lock.
    fn lock_instance(&self, file: &File, path: &Path) -> Result<Option<Arc<File>>, Error> {
        if !self.instance {
            return Ok(None);
        }
        let lock_file = locks::reopen(file).map_err(Error::io(path))?;
        match locks::try_lock_instance(&lock_file).map_err(Error::io(path))? {
            InstanceLock::Acquired => Ok(Some(Arc::new(lock_file))),
            InstanceLock::HeldBy { pid } => Err(Error::Instance { path: path.into(), pid }),
        }
    }
}

/// Locks the zone exclusively if it has no users, and otherwise takes a lock that is shared with them.
fn lock_for_opening(file: &File) -> std::io::Result<Access> {
    // Trying for the exclusive lock waits for any other process that is trying, even one that has been stopped. So it
    // is not tried if the zone is known to be in use.
    if !locks::has_attachment(file)? && locks::try_attach_exclusively(file)? {
        return Ok(Access::Exclusive);
    }
    locks::attach(file)?;
    Ok(Access::Shared)
}

/// Maps an existing zone. Its header is always checked, and its contents if it has no other user.
fn map_and_check(file: &File, path: &Path, access: Access) -> Result<Mapping, Error> {
    let mapping = Mapping::shared(file, path)?;
    // A zone that was copied into place may be a sparse file. Touching one of its holes when the file
    // system is full would kill the process with SIGBUS.
    reserve_space(file, path, mapping.preamble.size)?;
    if access == Access::Exclusive {
        verify::check_zone(mapping.memory(), path)?;
    }
    Ok(mapping)
}

/// Moves a damaged zone out of the way, keeping it for inspection. Returns its new path.
fn rename_damaged_zone(path: &Path) -> Result<PathBuf, Error> {
    let mut new_path = path.as_os_str().to_owned();
    new_path.push(".damaged");
    std::fs::rename(path, &new_path).map_err(Error::io(path))?;
    Ok(new_path.into())
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_process_that_is_stopped_while_it_opens_a_zone_in_use_holds_up_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("zone");
        let zone = Zone::open(&path, 1 << 20).unwrap();
        // This file has the locks of a process that has just found the zone in use, and has got no further.
        let stopped = zone.reopen_file().unwrap();
        assert!(!locks::try_attach_exclusively(&stopped).unwrap());

        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || sender.send(Zone::open(path, 1 << 20).unwrap().uuid()));
        assert_eq!(receiver.recv_timeout(Duration::from_secs(60)), Ok(zone.uuid()));
    }
}
