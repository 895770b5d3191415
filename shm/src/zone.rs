//! One process's attachment to a zone.

use std::fmt;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use uuid::Uuid;

use crate::file::layout::{BLOCK_BYTES, GRANULE_BYTES, Layout};
use crate::file::mapping::Mapping;
use crate::file::{locks, verify};
use crate::pin::Threads;
use crate::raw::Memory;
use crate::raw::catalogue::Descriptor;
use crate::raw::heap::granules;
use crate::raw::key::{Key, Parts};
use crate::raw::record::HEADER_WORDS;
use crate::sync::Ordering::Relaxed;
use crate::{Error, OpenOptions, Priority, TableInfo, Usage};

/// A dictionary file, mapped into this process. Clones share the one attachment.
#[derive(Clone)]
pub struct Zone(pub(crate) Arc<Attachment>);

pub(crate) struct Attachment {
    pub(crate) mapping: Mapping,
    pub(crate) threads: Threads,
    pub(crate) file: File,
    pub(crate) path: PathBuf,
    instance: Option<Arc<File>>,
}

impl Zone {
    /// Opens the zone at `path`, creating it with `size` bytes if there is none. The size is from
    /// 1 MiB to 64 GiB.
    ///
    /// A zone that no one has open is checked first. If it is damaged, it is renamed to end in
    /// `.damaged` and a new one is made. If it has another size, its contents are carried over.
    /// A symlink, another user's file and a file that is not a zone are refused and left alone.
    /// [`OpenOptions`] tells which of these happened.
    pub fn open(path: impl AsRef<Path>, size: u64) -> Result<Zone, Error> {
        OpenOptions::new(size).open(path).map(|(zone, _)| zone)
    }

    /// Joins the zone that a parent process passed on with [`Zone::share`]. `path` is for messages.
    pub fn join(shared: impl AsFd, path: impl AsRef<Path>) -> Result<Zone, Error> {
        let path = path.as_ref();
        Zone::attach_to(locks::reopen(shared).map_err(Error::io(path))?, path, None)
    }

    /// A descriptor for a child to [`join`](Zone::join), which works even if the path is removed.
    pub fn share(&self) -> Result<OwnedFd, Error> {
        locks::reopen(&self.0.file).map(OwnedFd::from).map_err(Error::io(self.path()))
    }

    /// A new attachment to the same zone, which keeps this one's claim to be its instance.
    ///
    /// What is left of a retired table stays until every attachment older than its retirement has
    /// gone, so a process that outlives many tables renews its own now and then.
    pub fn renew(&self) -> Result<Zone, Error> {
        let file = locks::reopen(&self.0.file).map_err(Error::io(self.path()))?;
        Zone::attach_to(file, self.path(), self.0.instance.clone())
    }

    pub(crate) fn attach_to(file: File, path: &Path, instance: Option<Arc<File>>) -> Result<Zone, Error> {
        locks::attach(&file).map_err(Error::io(path))?;
        let mapping = Mapping::shared(&file, path)?;
        mapping.memory().control.seal.store(0, Relaxed);
        let threads = Threads::new(mapping.memory(), &file, path)?;
        Ok(Zone(Arc::new(Attachment { mapping, threads, file, path: path.into(), instance })))
    }

    /// Detaches. If nothing else uses the zone, here or in another process, this leaves a checksum
    /// in it, by which the next open notices damage even to a value. Dropping a zone does not.
    pub fn close(self) -> Result<(), Error> {
        let path = self.0.path.clone();
        let file = locks::reopen(&self.0.file).map_err(Error::io(&path))?;
        drop(self);
        if locks::try_attach_alone(&file).map_err(Error::io(&path))? {
            let mapping = Mapping::shared(&file, &path)?;
            mapping.memory().control.seal.store(verify::seal(mapping.memory()), Relaxed);
        }
        Ok(())
    }

    /// Where the zone was opened.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The zone's identity, which it keeps across restarts and resizes.
    pub fn uuid(&self) -> Uuid {
        self.0.mapping.preamble.uuid
    }

    /// How full the zone is. This reads a bit for every 32 bytes of it.
    pub fn usage(&self) -> Usage {
        Usage::of(&self.0.mapping)
    }

    /// How many bytes are kept for `priority`, beyond the reach of those before it.
    pub fn room_for(&self, priority: Priority) -> u64 {
        let ends = self.memory().area_ends;
        let start = (priority as usize).checked_sub(1).map_or(0, |before| ends[before]);
        u64::from(ends[priority as usize] - start) * BLOCK_BYTES as u64
    }

    /// How many bytes a record with `key` and a value of `words` takes.
    pub fn record_size(key: &[impl AsRef<[u8]>], words: usize) -> u64 {
        (granules(HEADER_WORDS + Parts(key).word_count() + words) * GRANULE_BYTES) as u64
    }

    /// How many thread slots a zone of `size` bytes has. Each attachment takes one, and so does
    /// each thread that uses it. Threads that find none share their attachment's, more slowly.
    pub fn slots(size: u64) -> Result<usize, Error> {
        Layout::of(size).map(|layout| layout.slots)
    }

    /// Runs `writes`, sparing each operation in it the memory fence that it would otherwise make.
    ///
    /// Nothing is reclaimed meanwhile, so do not block in it.
    #[inline(always)]
    pub fn batch<R>(&self, writes: impl FnOnce() -> R) -> R {
        let _pin = self.pin();
        writes()
    }

    /// Removes a table, unless it has been declared again since `table` was listed.
    ///
    /// It leaves every [`View`](crate::View) at once, and the reclaimer frees its records. Those
    /// who still have it open may go on writing, to no effect unless it is [tracked](crate::Table::track).
    pub fn retire(&self, table: &TableInfo) {
        let _pin = self.pin();
        if let Some(record) = self.memory().find_table(&table.name, table.words as u32)
            && Descriptor::of(record).is_some_and(|now| now.condemn(table.declared))
        {
            record.kill();
        }
    }

    #[inline(always)]
    pub(crate) fn memory(&self) -> &Memory<'_> {
        self.0.mapping.memory()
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
