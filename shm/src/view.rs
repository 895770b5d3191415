//! Walking a whole zone, as one of its users or from outside.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::fs::OFlags;

use crate::file::layout::{BLOCK_BYTES, GRANULE_BYTES};
use crate::file::locks::Prober;
use crate::file::mapping::Mapping;
use crate::file::open::open_file;
use crate::file::verify::check_record;
use crate::raw::catalogue::{Descriptor, identity};
use crate::raw::epoch::{Liveness, OwnerId};
use crate::raw::hold::Cell;
use crate::raw::index::Frontier;
use crate::raw::key::{KeyHash, Seed};
use crate::raw::record::{Record, Ref};
use crate::sync::{AtomicU64, Ordering::*, fence};
use crate::{Error, KeyParts, TableId, Zone};

/// Heads that are walked under one pin.
const STRIDE: usize = 2048;

/// A record, lent for the length of a callback.
#[derive(Clone, Copy)]
pub struct Entry<'a>(pub(crate) Record<'a>);

impl<'a> Entry<'a> {
    /// The table that it is in.
    #[inline]
    pub fn table(&self) -> TableId {
        self.0.table()
    }

    /// The parts of its key.
    #[inline]
    pub fn key(&self) -> KeyParts<'a> {
        KeyParts(self.0.key)
    }

    /// Whether it has been deleted, or its table retired and swept.
    #[inline]
    pub fn is_deleted(&self) -> bool {
        self.0.state().is_dead()
    }

    /// Its value. A write through this does not put off its expiry, or count as a change.
    #[inline]
    pub fn value(&self) -> &'a [AtomicU64] {
        self.0.value
    }
}

/// A table, as the catalogue describes it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableInfo {
    /// The id that its entries carry.
    pub id: TableId,
    /// The name that it was declared with.
    pub name: Vec<u8>,
    /// The length of its values.
    pub words: usize,
    /// How long its records last without a write.
    pub expire: Option<Duration>,
    /// How many records it has, counting deleted ones that wait to be reclaimed.
    pub records: u32,
    /// See [`Table::track`](crate::Table::track).
    pub tracking: u64,
    /// Whether it has been retired, and waits to be reclaimed.
    pub retired: bool,
    pub(crate) declared: u64,
    pub(crate) declarer: OwnerId,
}

impl TableInfo {
    fn read(record: Record<'_>) -> Option<TableInfo> {
        let (descriptor, (name, words)) = (Descriptor::of(record)?, identity(record)?);
        Some(TableInfo {
            id: TableId(record.at),
            name,
            words,
            expire: Some(Duration::from_millis(descriptor.ttl.load(Relaxed))).filter(|ttl| !ttl.is_zero()),
            records: descriptor.tally.load(Relaxed) as u32,
            tracking: descriptor.tracked.load(Relaxed),
            retired: record.state().is_dead() || descriptor.is_condemned(),
            declared: descriptor.declared.load(Relaxed),
            declarer: OwnerId(descriptor.declarer.load(Relaxed)),
        })
    }
}

/// How full a zone is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The size of the file, in bytes.
    pub size: u64,
    /// The bytes that records of normal priority can take.
    pub capacity: u64,
    /// How many of those are free.
    pub free: u64,
    /// The bytes that records take, in the reserves too.
    pub used: u64,
    /// How many threads are stopped in the middle of a write, and so hold up the reclaimer.
    pub stalled: u64,
}

impl Usage {
    /// How much of `size` is spoken for, counting records with their share of the index and the
    /// reserves. It runs from 0 in a new zone to `size` in a full one.
    pub fn taken(&self) -> u64 {
        let taken = u128::from(self.capacity - self.free) * u128::from(self.size);
        (taken / u128::from(self.capacity.max(1))) as u64
    }

    pub(crate) fn of(mapping: &Mapping) -> Usage {
        let memory = mapping.memory();
        let (normal, reserves) = memory.used.split_at(memory.area_ends[0] as usize);
        let bytes = |blocks: &[AtomicU64]| -> u64 {
            blocks
                .iter()
                .map(|block| u64::from(block.load(Relaxed).count_ones()) * GRANULE_BYTES as u64)
                .sum()
        };
        let (capacity, taken) = ((normal.len() * BLOCK_BYTES) as u64, bytes(normal));
        let stalled = memory.control.stalled.load(Relaxed);
        Usage {
            size: mapping.preamble.size,
            capacity,
            free: capacity - taken,
            used: taken + bytes(reserves),
            stalled,
        }
    }
}

/// The holds that living processes had at one time. See [`Table::hold`](crate::Table::hold).
pub struct Holds {
    seed: Seed,
    counts: FxHashMap<KeyHash, u64>,
}

impl Holds {
    /// How many there were on `entry`.
    pub fn on(&self, entry: Entry<'_>) -> u64 {
        self.counts.get(&self.seed.hash(entry.table(), entry.0.key)).copied().unwrap_or(0)
    }
}

/// Lists what is in a zone, while others go on writing.
///
/// Only a view from [`View::open`] can fail, on finding damage.
#[derive(Clone)]
pub struct View(Source);

#[derive(Clone)]
enum Source {
    Attached(Zone),
    Outside(Arc<Outside>),
}

impl Zone {
    /// A view of this zone.
    pub fn view(&self) -> View {
        View(Source::Attached(self.clone()))
    }

    /// Visits the live records under `heads`, pinning anew now and then to let the reclaimer by.
    #[inline]
    pub(crate) fn walk(&self, heads: Range<usize>, mut visit: impl FnMut(Record<'_>)) {
        self.walk_all(heads, |record| {
            if !record.state().is_dead() {
                visit(record);
            }
        });
    }

    #[inline]
    fn walk_all(&self, heads: Range<usize>, mut visit: impl FnMut(Record<'_>)) {
        let mut frontier = Frontier::new();
        for start in heads.clone().step_by(STRIDE) {
            let _pin = self.pin();
            self.memory()
                .walk(start..heads.end.min(start + STRIDE), &mut frontier, |_, record| visit(record));
        }
    }
}

impl View {
    /// Opens the zone at `path` read-only, whether or not it is in use, and leaves no trace in it.
    pub fn open(path: impl AsRef<Path>) -> Result<View, Error> {
        let path = path.as_ref();
        let file = open_file(path, OFlags::RDONLY)?;
        let mapping = Mapping::read_only(&file, path)?;
        Ok(View(Source::Outside(Arc::new(Outside { mapping, file, path: path.into() }))))
    }

    fn parts(&self) -> (&Mapping, &File) {
        match &self.0 {
            Source::Attached(zone) => (&zone.0.mapping, &zone.0.file),
            Source::Outside(outside) => (&outside.mapping, &outside.file),
        }
    }

    #[inline]
    fn walk(&self, heads: Range<usize>, mut visit: impl FnMut(Record<'_>)) -> Result<(), Error> {
        match &self.0 {
            Source::Attached(zone) => zone.walk_all(heads, visit),
            Source::Outside(outside) => outside.walk(heads, &mut visit)?,
        }
        Ok(())
    }

    /// How full the zone is.
    pub fn usage(&self) -> Usage {
        Usage::of(self.parts().0)
    }

    /// The tables: the retired ones, and then the others in the order of their latest declarations.
    pub fn tables(&self) -> Result<Vec<TableInfo>, Error> {
        let mut tables = Vec::new();
        self.walk(self.parts().0.memory().sections.catalogue(), |record| {
            tables.extend(TableInfo::read(record))
        })?;
        tables.sort_unstable_by_key(|table| (!table.retired, table.declared));
        Ok(tables)
    }

    /// Visits the live entries of all tables, retired ones included, in no particular order.
    ///
    /// An entry that is there throughout is visited, and no key is visited twice.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(Entry<'_>)) -> Result<(), Error> {
        self.strides().try_for_each(|stride| stride.for_each(&mut visit))
    }

    /// The walk of [`View::for_each`] in short parts, between which the caller may block.
    pub fn strides(&self) -> impl ExactSizeIterator<Item = Stride<'_>> {
        let heads = self.parts().0.memory().sections.records();
        let stride = move |start| Stride { view: self, heads: start..heads.end.min(start + STRIDE) };
        (heads.start..heads.end).step_by(STRIDE).map(stride)
    }

    /// Adds up the holds of the processes that are alive.
    pub fn holds(&self) -> Result<Holds, Error> {
        let (mapping, file) = self.parts();
        let mut cells = Vec::new();
        self.walk(mapping.memory().sections.holds(), |record| {
            cells.extend(Cell::read(record).filter(|cell| cell.count > 0))
        })?;
        let mut living: FxHashMap<OwnerId, bool> = FxHashMap::default();
        let mut counts: FxHashMap<KeyHash, u64> = FxHashMap::default();
        for cell in cells {
            if *living.entry(cell.owner).or_insert_with(|| Prober(file).is_alive(cell.owner)) {
                let count = counts.entry(cell.held).or_default();
                *count = count.saturating_add(cell.count);
            }
        }
        Ok(Holds { seed: mapping.preamble.seed, counts })
    }
}

/// A part of a zone, with an even share of each table. See [`View::strides`].
pub struct Stride<'a> {
    view: &'a View,
    heads: Range<usize>,
}

impl Stride<'_> {
    /// Visits its live entries.
    #[inline]
    pub fn for_each(self, mut visit: impl FnMut(Entry<'_>)) -> Result<(), Error> {
        self.view.walk(self.heads, |record| {
            if !record.state().is_dead() {
                visit(Entry(record));
            }
        })
    }
}

/// A zone that this process cannot pin.
struct Outside {
    mapping: Mapping,
    file: File,
    path: PathBuf,
}

impl Outside {
    /// Copies each chain, and trusts the copy if the epoch did not move meanwhile: nothing that was
    /// linked in one epoch is freed before the next.
    fn walk(&self, heads: Range<usize>, visit: &mut dyn FnMut(Record<'_>)) -> Result<(), Error> {
        let memory = self.mapping.memory();
        let (mut words, mut places): (Vec<AtomicU64>, Vec<(Ref, usize)>) = Default::default();
        for head in heads.filter(|&head| memory.heads[head].load(Relaxed) != 0) {
            let copied = loop {
                let epoch = memory.epoch();
                let copied = self.copy_chain(head, &mut words, &mut places);
                // Keeps the copy's loads ahead of the second reading of the epoch.
                fence(Acquire);
                if memory.epoch() == epoch {
                    break copied;
                }
            };
            copied
                .map_err(|fault| Error::damaged(&self.path, format!("a record of chain {head} {fault}")))?;
            places.iter().filter_map(|&(at, start)| Record::parse(at, &words[start..])).for_each(&mut *visit);
        }
        Ok(())
    }

    fn copy_chain(
        &self,
        head: usize,
        words: &mut Vec<AtomicU64>,
        places: &mut Vec<(Ref, usize)>,
    ) -> Result<(), &'static str> {
        let memory = self.mapping.memory();
        words.clear();
        places.clear();
        let mut at = Ref(memory.heads[head].load(Acquire));
        while at != Ref::NULL {
            let record = memory.record(at).ok_or("is out of bounds")?;
            check_record(memory, head, record)?;
            if places.iter().any(|&(seen, _)| seen == at) || words.len() > memory.heap.len() {
                return Err("leads round in a circle");
            }
            places.push((at, words.len()));
            words.extend(record.words().map(AtomicU64::new));
            at = record.next();
        }
        Ok(())
    }
}
