//! [`View`], which lists the tables, records and holds of a zone while other threads go on writing.
//!
//! A *record* is a key with its value, and a *table* is a named set of records. Listing means walking the
//! zone's *chains*, the linked lists of records that start at its hash buckets (*heads*). A view reads the
//! records in one of two ways. A view of an open [`Zone`] *pins* the thread, which keeps records from being
//! freed, and reads them in place. A view that is opened from a path may not write to the zone and so cannot
//! pin. It reads copies of the records instead (see `read_only.rs`).
//!
//! A *hold* on a record stands for one thing in progress, and ends when it is dropped or its process dies.
//! An in-flight gauge, for example, takes one for each open request and reports their number, so a dead
//! process's requests stop counting.
//!
//! A *retired* table has been removed, but stays in the zone until it is freed by the *reclaimer*, the
//! one thread that frees the zone's records.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::entry::Entry;
use crate::error::Error;
use crate::file::locks::LockProber;
use crate::file::mapping::Mapping;
use crate::raw::hash::{KeyHash, Seed};
use crate::raw::hold::HoldCounter;
use crate::raw::key::BorrowedKey;
use crate::raw::memory::Sections;
use crate::raw::owner::{Liveness, OwnerId};
use crate::raw::record::Record;
use crate::raw::record::TableId;
use crate::raw::walk::WalkQueue;
use crate::read_only::ReadOnlyZone;
use crate::table_info::TableInfo;
use crate::usage::Usage;
use crate::zone::Zone;

/// How many chains are walked under one pin, which is also the number of chains in a [`Stride`]. The
/// reclaimer waits for pinned threads, so a long walk must unpin from time to time.
const HEADS_PER_STRIDE: usize = 2048;

/// Lists what is in a zone, while other threads and processes go on writing to it.
///
/// The methods of a view from [`View::open`] return an error if they find damage. Those of a view from
/// [`Zone::view`] never fail.
#[derive(Clone)]
pub struct View {
    source: Source,
}

#[derive(Clone)]
enum Source {
    Attached(Zone),
    ReadOnly(Arc<ReadOnlyZone>),
}

impl Zone {
    /// Returns a view of this zone.
    pub fn view(&self) -> View {
        View { source: Source::Attached(self.clone()) }
    }

    /// Visits the records of the chains in `head_range`, including dead (deleted or expired) records.
    #[inline]
    pub(crate) fn walk(&self, head_range: Range<usize>, mut visit: impl FnMut(Record<'_>)) {
        let mut queue = WalkQueue::default();
        for stride in split_into_strides(head_range) {
            let _pin = self.pin();
            self.memory().walk(stride, &mut queue, |_, record| visit(record));
        }
    }
}

impl View {
    /// Opens the zone at `path` for reading only, whether or not it is in use. The view takes no lock
    /// and changes nothing in the file.
    pub fn open(path: impl AsRef<Path>) -> Result<View, Error> {
        let zone = ReadOnlyZone::open(path.as_ref())?;
        Ok(View { source: Source::ReadOnly(Arc::new(zone)) })
    }

    /// Measures how full the zone is.
    pub fn usage(&self) -> Usage {
        Usage::measure(self.mapping())
    }

    /// Lists the zone's tables. Retired tables come first. The others follow in the order in which
    /// they were last declared, so the most recently declared is at the end.
    pub fn tables(&self) -> Result<Vec<TableInfo>, Error> {
        let mut tables = Vec::new();
        self.walk(self.sections().catalogue(), |record| {
            if let Some(table) = TableInfo::read(record) {
                tables.push(table);
            }
        })?;
        tables.sort_unstable_by_key(|table| (!table.retired, table.last_declaration));
        Ok(tables)
    }

    /// Visits the records of all tables, in no particular order. Deleted and expired records are left
    /// out. The records of a retired table are visited until the reclaimer has deleted them.
    ///
    /// Every record that exists for the whole walk is visited, and no key is visited twice.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(Entry<'_>)) -> Result<(), Error> {
        self.strides().try_for_each(|stride| stride.for_each(&mut visit))
    }

    /// Divides the walk of [`View::for_each`] into short parts.
    ///
    /// The callback of `Stride::for_each` must not block, because a pinned thread keeps space from being
    /// freed. Between two strides the caller may block, for example to write to a socket.
    pub fn strides(&self) -> impl ExactSizeIterator<Item = Stride<'_>> {
        split_into_strides(self.sections().records()).map(move |head_range| Stride { view: self, head_range })
    }

    /// Adds up the [holds](crate::Table::hold) of all the processes that are alive.
    pub fn holds(&self) -> Result<Holds, Error> {
        // A counter is the number of holds that one owner (a process's opening of the zone) has on one key.
        let mut counters = Vec::new();
        self.walk(self.sections().holds(), |record| {
            if let Some(counter) = HoldCounter::read(record)
                && counter.count > 0
            {
                counters.push(counter);
            }
        })?;

        // Asking whether a process is alive takes a system call. So it is done after the walk, when
        // the thread is no longer pinned, and only once for each process.
        let prober = LockProber(self.file());
        let mut owner_is_alive: FxHashMap<OwnerId, bool> = FxHashMap::default();
        let mut totals: FxHashMap<KeyHash, u64> = FxHashMap::default();
        for counter in counters {
            let is_alive =
                *owner_is_alive.entry(counter.owner).or_insert_with(|| prober.is_alive(counter.owner));
            if is_alive {
                let total = totals.entry(counter.key_hash).or_default();
                *total = total.saturating_add(counter.count);
            }
        }
        Ok(Holds { seed: self.mapping().preamble.seed, totals })
    }

    /// Visits the records of the chains in `head_range`, including dead records.
    #[inline]
    fn walk(&self, head_range: Range<usize>, mut visit: impl FnMut(Record<'_>)) -> Result<(), Error> {
        match &self.source {
            Source::Attached(zone) => zone.walk(head_range, visit),
            Source::ReadOnly(zone) => zone.walk(head_range, &mut visit)?,
        }
        Ok(())
    }

    fn sections(&self) -> Sections {
        self.mapping().memory().sections
    }

    fn mapping(&self) -> &Mapping {
        match &self.source {
            Source::Attached(zone) => &zone.attachment.mapping,
            Source::ReadOnly(zone) => &zone.mapping,
        }
    }

    fn file(&self) -> &File {
        match &self.source {
            Source::Attached(zone) => &zone.attachment.file,
            Source::ReadOnly(zone) => &zone.file,
        }
    }
}

/// A short part of a walk over a zone. See [`View::strides`].
///
/// A stride is a range of hash buckets, so it has a roughly even share of every table.
pub struct Stride<'a> {
    view: &'a View,
    head_range: Range<usize>,
}

impl Stride<'_> {
    /// Visits the records in this part of the zone, except deleted and expired records.
    #[inline]
    pub fn for_each(self, mut visit: impl FnMut(Entry<'_>)) -> Result<(), Error> {
        self.view.walk(
            self.head_range,
            // Inlining this closure saves copying each record through memory.
            #[inline(always)]
            |record| {
                if !record.state().is_dead() {
                    visit(Entry { record });
                }
            },
        )
    }
}

/// The holds that living processes had when [`View::holds`] was called.
pub struct Holds {
    /// The zone's hash seed, with which an entry's key is hashed to find its total.
    seed: Seed,
    totals: FxHashMap<KeyHash, u64>,
}

impl Holds {
    /// Returns how many holds there were on `entry`.
    pub fn on(&self, entry: Entry<'_>) -> u64 {
        let key_hash = self.seed.hash(entry.table(), entry.record.key);
        self.totals.get(&key_hash).copied().unwrap_or(0)
    }

    /// Returns how many holds there were on the record at `key` in `table`.
    pub fn on_key(&self, table: TableId, key: &[impl AsRef<[u8]>]) -> u64 {
        let key_hash = self.seed.hash(table, &BorrowedKey(key));
        self.totals.get(&key_hash).copied().unwrap_or(0)
    }
}

#[inline]
fn split_into_strides(head_range: Range<usize>) -> impl ExactSizeIterator<Item = Range<usize>> {
    let end = head_range.end;
    head_range.step_by(HEADS_PER_STRIDE).map(move |start| start..end.min(start + HEADS_PER_STRIDE))
}
