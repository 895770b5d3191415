//! Checking a zone that no one has open.

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::OFlags;

use super::layout::{GRANULE_BYTES, checksum};
use super::locks::{self, MAX_OWNERS};
use super::mapping::Mapping;
use super::open::open_file;
use crate::Error;
use crate::raw::Memory;
use crate::raw::audit::Unclaimed;
use crate::raw::catalogue::{Descriptor, identity};
use crate::raw::heap::{BLOCK, granules};
use crate::raw::hold::Cell;
use crate::raw::key::KeyParts;
use crate::raw::record::{GRANULE_WORDS, Record, Ref, TableId};
use crate::sync::{AtomicU64, Ordering::Relaxed};

/// What [`verify`] found in a sound zone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Tables that have not been retired.
    pub tables: u64,
    /// Their live records.
    pub records: u64,
    /// Bytes that a killed process left allocated to nothing. The next reclaimer takes them back.
    pub leaked: u64,
}

/// Checks every structure of the zone at `path`, which no one may have open, and changes nothing.
///
/// A zone that was ended with [`Zone::close`](crate::Zone::close) has a checksum, which covers the
/// values too. Damage is [`Error::Damaged`].
pub fn verify(path: impl AsRef<Path>) -> Result<Report, Error> {
    let path = path.as_ref();
    let file = open_file(path, OFlags::RDWR)?;
    if !locks::try_attach_alone(&file).map_err(Error::io(path))? {
        return Err(Error::InUse { path: path.into() });
    }
    check(Mapping::read_only(&file, path)?.memory(), path)
}

pub(crate) fn check(memory: &Memory<'_>, path: &Path) -> Result<Report, Error> {
    Checker::new(memory).run().map_err(|damage| Error::damaged(path, damage))
}

/// A checksum, never 0, of the index and of all allocated space.
pub(crate) fn seal(memory: &Memory<'_>) -> u64 {
    let load = |word: &AtomicU64| word.load(Relaxed);
    let heads = memory.heads.iter().map(|head| head.load(Relaxed).into());
    let maps = memory.used.iter().chain(memory.changed).map(load);
    let blocks = memory.heap.chunks(BLOCK * GRANULE_WORDS).zip(memory.used);
    let contents = blocks.filter(|(_, used)| load(used) != 0).flat_map(|(words, _)| words).map(load);
    checksum(heads.chain(maps).chain(contents)) | 1
}

/// Checks what can be told from `record` alone, which was found under `head`.
pub(crate) fn check_record(memory: &Memory<'_>, head: usize, record: Record<'_>) -> Result<(), &'static str> {
    let table = record.table();
    let mut parts = KeyParts(record.key);
    let well_formed = match table {
        TableId::CATALOGUE => Descriptor::of(record).is_some() && identity(record).is_some(),
        TableId::HOLDS => Cell::read(record).is_some(),
        _ => {
            parts.by_ref().for_each(drop);
            parts.0.is_empty()
        }
    };
    if !well_formed || !record.state().is_valid() {
        Err("is malformed")
    } else if memory.head_index(table, memory.seed.hash(table, record.key)) != head {
        Err("is in the wrong chain for its key")
    } else if record.at.granule() % BLOCK + granules(record.len()).min(BLOCK) > BLOCK {
        Err("straddles two blocks")
    } else {
        Ok(())
    }
}

struct Checker<'a> {
    memory: &'a Memory<'a>,
    unclaimed: Unclaimed,
    /// Each table's value length, and whether it is live.
    tables: FxHashMap<TableId, (usize, bool)>,
    /// The hashes of the live keys in the current chain.
    keys: FxHashSet<u64>,
    report: Report,
}

impl<'a> Checker<'a> {
    fn new(memory: &'a Memory<'a>) -> Self {
        let mut unclaimed = Unclaimed::default();
        unclaimed.copy(memory, usize::MAX);
        Checker {
            memory,
            unclaimed,
            tables: FxHashMap::default(),
            keys: FxHashSet::default(),
            report: Report::default(),
        }
    }

    fn run(mut self) -> Result<Report, String> {
        let (control, sections) = (self.memory.control, self.memory.sections);
        let counters = [&control.owners, &control.declarations, &control.clock];
        if !(1..1 << 60).contains(&control.epoch.0.load(Relaxed))
            || counters.iter().any(|counter| counter.load(Relaxed) >= MAX_OWNERS / 2)
        {
            return Err("a counter in its header is out of range".into());
        }
        for head in sections.catalogue().chain(sections.holds()).chain(sections.records()) {
            self.chain(head)?;
        }
        let sealed = control.seal.load(Relaxed);
        if sealed != 0 && sealed != seal(self.memory) {
            return Err("its contents have changed since it was closed".into());
        }
        while let Some((_, bits)) = self.unclaimed.pop() {
            self.report.leaked += u64::from(bits.count_ones()) * GRANULE_BYTES as u64;
        }
        Ok(self.report)
    }

    fn chain(&mut self, head: usize) -> Result<(), String> {
        let mut at = Ref(self.memory.heads[head].load(Relaxed));
        if at != Ref::NULL {
            self.keys.clear();
        }
        // A cycle ends this loop too, as no space can be claimed twice.
        while at != Ref::NULL {
            let next = self.memory.record(at).ok_or("is out of bounds").and_then(|record| {
                self.record(head, record)?;
                Ok(record.next())
            });
            at = next.map_err(|fault| format!("record {} of chain {head} {fault}", at.0))?;
        }
        Ok(())
    }

    fn record(&mut self, head: usize, record: Record<'_>) -> Result<(), &'static str> {
        check_record(self.memory, head, record)?;
        if !self.unclaimed.claim(record) {
            return Err("lies in free space, or overlaps another");
        }
        let live = !record.state().is_dead();
        let words = record.key.iter().map(|word| word.load(Relaxed));
        if live
            && !self.keys.insert(checksum(words.chain([self.memory.seed.hash(record.table(), record.key).0])))
        {
            return Err("repeats a key");
        }
        match record.table() {
            TableId::HOLDS => {}
            TableId::CATALOGUE => {
                let words = identity(record).map_or(0, |(_, words)| words);
                self.tables.insert(TableId(record.at), (words, live));
                self.report.tables += u64::from(live);
            }
            table => {
                let &(words, table_live) = self.tables.get(&table).ok_or("belongs to no table")?;
                if record.value.len() < words {
                    return Err("is too short for its table");
                }
                self.report.records += u64::from(live && table_live);
            }
        }
        Ok(())
    }
}
