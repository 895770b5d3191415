//! Reading the records of a zone without writing anything to it.
//!
//! A thread that reads a zone normally *pins* itself: it notes in the zone that it is reading. That keeps the
//! reclaimer, the one thread that frees records, from freeing those that are being read. A read-only observer
//! cannot do that, so it reads optimistically, as with a seqlock. For each chain (hash bucket) it does this:
//!
//! 1. It reads the zone's *epoch*, a counter that the reclaimer advances before it frees records.
//! 2. It copies the chain's records into its own memory.
//! 3. It reads the epoch again, and starts over if the epoch has changed.
//!
//! The reclaimer frees a record only after it has taken the record out of its chain and then advanced the
//! epoch. So if the epoch has not changed, no copied record was freed and overwritten during the copy, and
//! anything malformed in the copy is real damage.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::error::Error;
use crate::file::fs::open_private_file;
use crate::file::mapping::Mapping;
use crate::file::verify::{RecordDamage, check_record};
use crate::raw::memory::Memory;
use crate::raw::record::{Record, RecordRef};
use crate::sync::Ordering::{Acquire, Relaxed};
use crate::sync::{AtomicU64, fence};

/// A zone that this process has mapped for reading, without becoming one of its users.
pub(crate) struct ReadOnlyZone {
    pub(crate) mapping: Mapping,
    /// The zone's file. Each process that uses the zone keeps a lock on it, so testing those locks shows
    /// which of the processes are alive.
    pub(crate) file: File,
    path: PathBuf,
}

impl ReadOnlyZone {
    pub(crate) fn open(path: &Path) -> Result<ReadOnlyZone, Error> {
        let file = open_private_file(path, OFlags::RDONLY)?;
        let mapping = Mapping::read_only(&file, path)?;
        Ok(ReadOnlyZone { mapping, file, path: path.into() })
    }

    /// Visits a copy of each record of the chains whose indexes are in `head_range`, including deleted and
    /// expired records. A chain's *head* is its entry in the zone's array of hash buckets.
    pub(crate) fn walk(
        &self,
        head_range: Range<usize>,
        visit: &mut dyn FnMut(Record<'_>),
    ) -> Result<(), Error> {
        let memory = self.mapping.memory();
        let mut copy = ChainCopy::default();
        for head_index in head_range {
            let is_empty = RecordRef(memory.heads[head_index].load(Relaxed)) == RecordRef::NULL;
            if is_empty {
                continue;
            }
            if let Err(damage) = copy.read_within_one_epoch(memory, head_index) {
                return Err(Error::damaged(&self.path, format!("a record of chain {head_index} {damage}")));
            }
            for record in copy.records() {
                visit(record);
            }
        }
        Ok(())
    }
}

/// A copy of one chain's records, in this process's own memory.
#[derive(Default)]
struct ChainCopy {
    /// The 64-bit words of all the records, one record after another. They are atomics only because
    /// [`Record`] is a view of atomics.
    words: Vec<AtomicU64>,
    records: Vec<CopiedRecord>,
}

struct CopiedRecord {
    /// Where the original is in the zone.
    location: RecordRef,
    /// Where the copy starts in [`ChainCopy::words`].
    first_word: usize,
}

impl ChainCopy {
    /// Copies the chain at `head_index`, and repeats that until the epoch stays the same throughout.
    fn read_within_one_epoch(&mut self, memory: &Memory<'_>, head_index: usize) -> Result<(), RecordDamage> {
        loop {
            let epoch_before = memory.epoch();
            let result = self.read(memory, head_index);
            // This fence keeps the loads of the copy ahead of the second load of the epoch, which
            // pairs with the Release in `Memory::advance_epoch`.
            fence(Acquire);
            if memory.epoch() == epoch_before {
                return result;
            }
        }
    }

    /// Replaces the contents with a copy of the chain at `head_index`. If the epoch changes meanwhile,
    /// neither the copy nor an error can be trusted.
    fn read(&mut self, memory: &Memory<'_>, head_index: usize) -> Result<(), RecordDamage> {
        self.words.clear();
        self.records.clear();
        // Acquire pairs with the compare-and-swap that last changed the head, in `Memory::upsert` or
        // `Memory::unlink`.
        let mut location = RecordRef(memory.heads[head_index].load(Acquire));
        while location != RecordRef::NULL {
            let record = memory.record(location).ok_or(RecordDamage::OutOfBounds)?;
            check_record(memory, head_index, record)?;
            // A chain that loops comes back to a record. A sound chain also cannot have more words than the
            // heap, which is the part of the zone that stores all the records.
            let is_repeated = self.records.iter().any(|copied| copied.location == location);
            let is_larger_than_heap = self.words.len() > memory.heap.len();
            if is_repeated || is_larger_than_heap {
                return Err(RecordDamage::Cycle);
            }
            self.records.push(CopiedRecord { location, first_word: self.words.len() });
            self.words.extend(record.words().map(AtomicU64::new));
            location = record.next();
        }
        Ok(())
    }

    fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.records
            .iter()
            .filter_map(|copied| Record::parse(copied.location, &self.words[copied.first_word..]))
    }
}
