//! From a path to a zone that is safe to use: creating, joining, resizing or replacing the file.
//!
//! A zone is built under a temporary name and then moved into place, so no one meets half of one.

use std::fs::{File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FallocateFlags, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use tempfile::NamedTempFile;

use super::layout::{Layout, Preamble};
use super::mapping::Mapping;
use super::{locks, resize, resume, verify};
use crate::sync::Ordering::Relaxed;
use crate::{Error, Zone};

/// What opening a zone found at its path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// Nothing, so the zone is new.
    Created,
    /// A zone, which goes on with its contents.
    Existing,
    /// A zone of another size, whose contents were carried over.
    #[non_exhaustive]
    Resized {
        /// Its size in bytes.
        from: u64,
    },
    /// A damaged zone, so this one is new.
    #[non_exhaustive]
    Replaced {
        /// What was wrong with it.
        damage: String,
        /// Where it is now.
        set_aside: PathBuf,
    },
}

/// How to open a zone, for when [`Zone::open`] is not enough.
#[derive(Clone, Debug)]
pub struct OpenOptions {
    size: u64,
    instance: bool,
}

impl OpenOptions {
    /// Options for a zone of `size` bytes.
    pub fn new(size: u64) -> Self {
        OpenOptions { size, instance: false }
    }

    /// Claims to be the one instance of a program that runs on the zone. A second such claim fails
    /// with [`Error::Instance`]. Those who make none may still open it.
    #[must_use]
    pub fn instance(mut self, instance: bool) -> Self {
        self.instance = instance;
        self
    }

    /// Opens the zone at `path`, as [`Zone::open`] describes.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<(Zone, Origin), Error> {
        let path = path.as_ref();
        Layout::of(self.size)?;
        let mut origin = Origin::Created;
        // An attempt gives `None` when the file at the path has changed under it.
        loop {
            let zone = match open_file(path, OFlags::RDWR) {
                Ok(file) => self.join(file, path, &mut origin)?,
                Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => self.create(path)?,
                Err(error) => return Err(error),
            };
            if let Some(zone) = zone {
                return Ok((zone, origin));
            }
        }
    }

    fn create(&self, path: &Path) -> Result<Option<Zone>, Error> {
        let (temporary, zone) = self.build(path, Preamble::new(self.size))?;
        match temporary.persist_noclobber(path) {
            Ok(_) => Ok(Some(zone)),
            Err(rival) if rival.error.kind() == ErrorKind::AlreadyExists => Ok(None),
            Err(failure) => Err(Error::io(path)(failure.error)),
        }
    }

    fn build(&self, path: &Path, preamble: Preamble) -> Result<(NamedTempFile, Zone), Error> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let temporary = temporary_in(folder).map_err(Error::io(path))?;
        let file = temporary.as_file();
        reserve(file, path, self.size)?;
        preamble.write(file).map_err(Error::io(path))?;
        Mapping::shared(file, path)?.memory().control.epoch.0.store(1, Relaxed);
        let zone =
            Zone::attach_to(locks::reopen(file).map_err(Error::io(path))?, path, self.claim(file, path)?)?;
        Ok((temporary, zone))
    }

    fn claim(&self, file: &File, path: &Path) -> Result<Option<Arc<File>>, Error> {
        if !self.instance {
            return Ok(None);
        }
        let lock = locks::reopen(file).map_err(Error::io(path))?;
        match locks::try_instance(&lock).map_err(Error::io(path))? {
            Ok(()) => Ok(Some(Arc::new(lock))),
            Err(pid) => Err(Error::Instance { path: path.into(), pid }),
        }
    }

    fn join(&self, file: File, path: &Path, origin: &mut Origin) -> Result<Option<Zone>, Error> {
        let instance = self.claim(&file, path)?;
        let alone = locks::try_attach_alone(&file).map_err(Error::io(path))?;
        if !alone {
            locks::attach(&file).map_err(Error::io(path))?;
        }
        let identity = |metadata: std::fs::Metadata| (metadata.dev(), metadata.ino());
        if path.symlink_metadata().map(identity).ok()
            != Some(file.metadata().map(identity).map_err(Error::io(path))?)
        {
            return Ok(None);
        }

        let checked = Mapping::shared(&file, path).and_then(|mapping| {
            // A copy may be sparse, and touching a hole in a full file system is fatal.
            reserve(&file, path, mapping.preamble.size)?;
            if alone {
                verify::check(mapping.memory(), path)?;
            }
            Ok(mapping)
        });
        let mapping = match checked {
            Err(Error::Damaged { damage, .. }) if alone => {
                let mut set_aside = path.as_os_str().to_owned();
                set_aside.push(".damaged");
                std::fs::rename(path, &set_aside).map_err(Error::io(path))?;
                *origin = Origin::Replaced { damage, set_aside: set_aside.into() };
                return Ok(None);
            }
            checked => checked?,
        };

        let actual = mapping.preamble.size;
        if actual == self.size {
            file.set_permissions(Permissions::from_mode(0o600)).map_err(Error::io(path))?;
            if alone {
                resume::resume(mapping.memory());
            }
            *origin = Origin::Existing;
            return Zone::attach_to(file, path, instance).map(Some);
        }
        if !alone {
            return Err(Error::InUseAtSize { path: path.into(), actual, size: self.size });
        }
        let (temporary, zone) = self.build(path, Preamble { size: self.size, ..mapping.preamble })?;
        if resize::carry_over(mapping.memory(), zone.memory()).is_none() {
            let used = crate::Usage::of(&mapping).used;
            return Err(Error::DoesNotFit { path: path.into(), used, size: self.size });
        }
        // The old file is about to go, so the new one must not depend on the page cache alone.
        temporary.as_file().sync_all().map_err(Error::io(path))?;
        temporary.persist(path).map_err(|failure| Error::io(path)(failure.error))?;
        *origin = Origin::Resized { from: actual };
        Ok(Some(zone))
    }
}

/// A file to build a zone in. It is locked, so those that killed builders left can be removed first.
fn temporary_in(folder: &Path) -> std::io::Result<NamedTempFile> {
    const PREFIX: &str = ".shmeter-unfinished-";
    let lock = |file: &File| rustix::fs::flock(file, FlockOperation::NonBlockingLockExclusive).is_ok();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && let Ok(file) = open_file(&entry.path(), OFlags::RDWR)
            && lock(&file)
        {
            let _ = std::fs::remove_file(entry.path());
        }
    }
    loop {
        let temporary = tempfile::Builder::new().prefix(PREFIX).tempfile_in(folder)?;
        rustix::fs::flock(temporary.as_file(), FlockOperation::LockExclusive)?;
        // A rival may have removed it in the moment before it was locked.
        if temporary.as_file().metadata()?.nlink() > 0 {
            return Ok(temporary);
        }
    }
}

/// Opens a regular file of this user's that is not reached through a symlink.
pub(crate) fn open_file(path: &Path, access: OFlags) -> Result<File, Error> {
    let foreign = |reason| Error::Foreign { path: path.into(), reason };
    // Without NONBLOCK, opening a FIFO would hang before it could be refused.
    let file = match rustix::fs::open(
        path,
        access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    ) {
        Err(Errno::LOOP) => return Err(foreign("it is a symlink")),
        opened => File::from(opened.map_err(Error::io(path))?),
    };
    let metadata = file.metadata().map_err(Error::io(path))?;
    if !metadata.is_file() {
        Err(foreign("it is not a regular file"))
    } else if metadata.uid() != rustix::process::geteuid().as_raw() {
        Err(foreign("it belongs to another user"))
    } else {
        Ok(file)
    }
}

/// Has the file system set `size` bytes aside, so that a full disk shows now and not as `SIGBUS`.
fn reserve(file: &File, path: &Path, size: u64) -> Result<(), Error> {
    let space = rustix::fs::fstatvfs(file).map_err(Error::io(path))?;
    let available = space.f_bavail.saturating_mul(space.f_frsize);
    let missing = size.saturating_sub(file.metadata().map_err(Error::io(path))?.blocks() * 512);
    let no_space = || Error::NoSpace { path: path.into(), size, available };
    // Asking first spares a tmpfs from filling all memory on the way to failing. One without a
    // size limit reports no blocks at all.
    if space.f_blocks != 0 && missing > available {
        return Err(no_space());
    }
    match rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, FallocateFlags::empty(), 0, size)) {
        Err(Errno::NOSPC) => Err(no_space()),
        reserved => reserved.map_err(Error::io(path)),
    }
}
