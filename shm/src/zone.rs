//! [`Zone`], the handle through which a process uses a zone: a dictionary in a shared-memory file.
//!
//! This file has the type, and the methods that share a zone, close it and describe it. Each other
//! feature adds its own methods to `Zone`: opening in `open.rs`, tables in `table.rs`, `Zone::batch`
//! (which makes a group of writes cheaper) in `pin.rs`, listing in `view.rs` and reclaiming in
//! `reclaimer.rs`.

use std::fmt;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use uuid::Uuid;

use crate::attachment::Attachment;
use crate::error::Error;
use crate::file::checksum::contents_checksum;
use crate::file::layout::{BLOCK_BYTES, GRANULE_BYTES, Layout};
use crate::file::locks;
use crate::file::mapping::Mapping;
use crate::raw::heap::{Priority, granules_for};
use crate::raw::key::{BorrowedKey, Key};
use crate::raw::memory::Memory;
use crate::raw::record::HEADER_WORDS;
use crate::sync::Ordering::Relaxed;
use crate::usage::Usage;

/// A dictionary file, mapped into this process. Start with [`Zone::open`].
///
/// Each time a process opens or joins a zone it makes an *attachment*, which is a mapping of the file
/// with its own identity among the zone's users. Clones of a `Zone` share one attachment, and so do
/// the tables and other handles that are made from it. The attachment ends when the last is dropped.
#[derive(Clone)]
pub struct Zone {
    pub(crate) attachment: Arc<Attachment>,
}

impl Zone {
    /// Joins a zone that a parent process passed on with [`Zone::share`]. `path` is used only in
    /// messages and by [`Zone::path`].
    pub fn join(shared: impl AsFd, path: impl AsRef<Path>) -> Result<Zone, Error> {
        let path = path.as_ref();
        let file = locks::reopen(shared).map_err(Error::io(path))?;
        Zone::attach(file, path, None)
    }

    /// Returns a file descriptor with which a child process can [`join`](Zone::join) the zone. That
    /// works even if the zone's file has been removed or renamed.
    pub fn share(&self) -> Result<OwnedFd, Error> {
        self.reopen_file().map(OwnedFd::from)
    }

    /// Returns a descriptor that holds the lock of [`OpenOptions::instance`](crate::OpenOptions::instance),
    /// or `None` if the zone was opened without that option.
    ///
    /// The lock lasts for as long as the descriptor is open, so a program can pass it to its successor.
    pub fn share_instance_lock(&self) -> Result<Option<OwnedFd>, Error> {
        let Some(lock) = &self.attachment.instance_lock else {
            return Ok(None);
        };
        let copy = lock.try_clone().map_err(Error::io(self.path()))?;
        Ok(Some(copy.into()))
    }

    /// Returns whether any process has the zone open with [`OpenOptions::instance`](crate::OpenOptions::instance).
    ///
    /// This method is for shmeter's own crates, and is not part of the public API.
    #[doc(hidden)]
    pub fn has_instance(&self) -> Result<bool, Error> {
        locks::is_instance_locked(&self.attachment.file).map_err(Error::io(self.path()))
    }

    /// Makes a new attachment to the same zone. If `self` was opened with
    /// [`OpenOptions::instance`](crate::OpenOptions::instance), the new attachment shares the lock that
    /// keeps a second instance of the program from opening the zone.
    ///
    /// When a table is removed with [`Zone::retire`], its name and settings stay in the zone until every
    /// attachment that could still have the table open has ended. A long-lived process that sees
    /// many tables removed should therefore call this method from time to time, and drop its old attachment,
    /// so that their space is freed.
    pub fn renew(&self) -> Result<Zone, Error> {
        let file = self.reopen_file()?;
        Zone::attach(file, self.path(), self.attachment.instance_lock.clone())
    }

    /// Drops this handle and, if nothing else uses the zone, stores a checksum in the zone.
    ///
    /// The checksum lets the next open notice any damage, even to a value. It is not stored if the
    /// zone is still in use in this process or another, or if the handle is merely dropped.
    pub fn close(self) -> Result<(), Error> {
        let path = self.path().to_owned();
        let file = self.reopen_file()?;
        // Each attachment has a file lock that shows that the zone is in use. This attachment's lock must
        // go first, or the check below would find it.
        drop(self);
        let is_only_user = locks::try_attach_exclusively(&file).map_err(Error::io(&path))?;
        if is_only_user {
            let mapping = Mapping::shared(&file, &path)?;
            let memory = mapping.memory();
            memory.control.close_checksum.store(contents_checksum(memory), Relaxed);
        }
        Ok(())
    }

    /// Returns the path at which the zone was opened.
    pub fn path(&self) -> &Path {
        &self.attachment.path
    }

    /// Returns the zone's identity, which it keeps across restarts and resizes.
    pub fn uuid(&self) -> Uuid {
        self.attachment.mapping.preamble.uuid
    }

    /// Measures how full the zone is. This reads one bit for every 32 bytes of the zone.
    pub fn usage(&self) -> Usage {
        Usage::measure(&self.attachment.mapping)
    }

    /// Returns how many bytes of the zone are available to `priority` but to no lower priority.
    ///
    /// The space for records is divided into one *area* for each priority. A record may use the area of its
    /// own priority and those of lower priorities, so it can still be created when records of a lower
    /// priority have filled theirs.
    pub fn room_for(&self, priority: Priority) -> u64 {
        let area_ends = self.memory().area_ends;
        let area = priority as usize;
        let area_start = if area == 0 { 0 } else { area_ends[area - 1] };
        let blocks = area_ends[area] - area_start;
        u64::from(blocks) * BLOCK_BYTES as u64
    }

    /// Returns how many bytes a record takes that has `key` and a value of `words` 64-bit words.
    pub fn record_size(key: &[impl AsRef<[u8]>], words: usize) -> u64 {
        let record_words = HEADER_WORDS + BorrowedKey(key).word_count() + words;
        (granules_for(record_words) * GRANULE_BYTES) as u64
    }

    /// Returns how many thread slots a zone of `size` bytes has.
    ///
    /// A *thread slot* is where a thread shows that it is using records, so that the reclaimer does not
    /// free them. Each attachment takes one slot, and so does each thread that uses the attachment. A
    /// thread that finds no free slot shares its attachment's slot, which is slower.
    pub fn slots(size: u64) -> Result<usize, Error> {
        Ok(Layout::for_size(size)?.slot_count)
    }

    /// Makes a new attachment to the zone in `file`. See [`Attachment::new`].
    pub(crate) fn attach(file: File, path: &Path, instance_lock: Option<Arc<File>>) -> Result<Zone, Error> {
        let attachment = Attachment::new(file, path, instance_lock)?;
        Ok(Zone { attachment: Arc::new(attachment) })
    }

    /// Opens the zone's file again. The new open file shares no locks with the attachment.
    pub(crate) fn reopen_file(&self) -> Result<File, Error> {
        locks::reopen(&self.attachment.file).map_err(Error::io(self.path()))
    }

    #[inline(always)]
    pub(crate) fn memory(&self) -> &Memory<'_> {
        self.attachment.mapping.memory()
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Zone")
            .field("path", &self.path())
            .field("uuid", &self.uuid())
            .finish_non_exhaustive()
    }
}
