//! The integrity check of a zone that no process has open.
//!
//! A zone file is not trusted until it has passed this check, which the first process to open it runs. The
//! zone's header was already checked when the file was mapped. This module checks that:
//!
//! 1. the counters in the control block (the zone's global variables) are in range;
//! 2. every record in every chain (hash bucket) is well formed, is in the right chain, and has allocated
//!    space that no other record overlaps;
//! 3. every record belongs to a table in the catalogue (the list of tables), and no key has two *live*
//!    records, which are those that are neither deleted nor expired;
//! 4. the contents match their checksum, if the zone was closed cleanly and so has one.
//!
//! Space that is allocated but belongs to no record is not damage. A killed process can leave some, and the
//! next *reclaimer* (the one party in a zone that frees records) frees it.

use std::ops::Range;
use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::OFlags;

use super::checksum::{checksum, contents_checksum};
use super::fs::open_private_file;
use super::layout::GRANULE_BYTES;
use super::locks::{self, MAX_OWNERS};
use super::mapping::Mapping;
use crate::error::Error;
use crate::raw::audit::UnaccountedSpace;
use crate::raw::catalogue::TableKey;
use crate::raw::control::BLOCK_GRANULES;
use crate::raw::descriptor::Descriptor;
use crate::raw::heap::granules_for;
use crate::raw::hold::HoldCounter;
use crate::raw::key::KeyParts;
use crate::raw::memory::Memory;
use crate::raw::record::{Record, RecordRef, TableId};
use crate::sync::Ordering::Relaxed;

// No zone lives long enough for its counters to reach the next two limits, so a higher value is damage. A
// counter that is below its limit has ample room to go on rising.

/// The valid values of the *epoch*, a counter that the reclaimer advances before it frees records.
const VALID_EPOCHS: Range<u64> = 1..1 << 60;
/// The limit on the latest owner id, on the count of table declarations and on the zone's clock. Each opening
/// of the zone takes the next owner id, which must stay below `MAX_OWNERS`, so half the ids are left spare.
const COUNTER_LIMIT: u64 = MAX_OWNERS / 2;

/// What [`verify`] found in an undamaged zone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The number of tables, not counting those that were removed with `Zone::retire`.
    pub tables: u64,
    /// The number of records in those tables, not counting deleted and expired records.
    pub records: u64,
    /// How many bytes a killed process left allocated to no record. The next reclaimer frees them.
    pub leaked: u64,
}

/// Checks every structure of the zone at `path`, without changing anything.
///
/// Returns [`Error::Damaged`] if it finds damage, and [`Error::InUse`] if any process has the zone open.
/// Damage to a value can be found only if the zone was closed with [`Zone::close`](crate::Zone::close),
/// which stores a checksum.
pub fn verify(path: impl AsRef<Path>) -> Result<Report, Error> {
    let path = path.as_ref();
    // An exclusive lock can be taken only on a file that is open for writing.
    let file = open_private_file(path, OFlags::RDWR)?;
    let is_only_user = locks::try_attach_exclusively(&file).map_err(Error::io(path))?;
    if !is_only_user {
        return Err(Error::InUse { path: path.into() });
    }
    let mapping = Mapping::read_only(&file, path)?;
    check_zone(mapping.memory(), path)
}

/// Checks a mapped zone, of which the caller must be the only user. `path` is for the error message.
pub(crate) fn check_zone(memory: &Memory<'_>, path: &Path) -> Result<Report, Error> {
    Checker::new(memory).run().map_err(|damage| Error::damaged(path, damage))
}

/// What is wrong with a zone. Each message follows the words "the zone is damaged:".
#[derive(Debug, thiserror::Error)]
enum ZoneDamage {
    #[error("a counter in its header is out of range")]
    CounterOutOfRange,
    #[error("record {} of chain {head_index} {damage}", location.0)]
    Record { location: RecordRef, head_index: usize, damage: RecordDamage },
    #[error("its contents have changed since it was closed")]
    ChecksumMismatch,
}

/// What is wrong with one record. Each message follows words that name the record.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RecordDamage {
    #[error("is out of bounds")]
    OutOfBounds,
    #[error("is malformed")]
    Malformed,
    #[error("is in the wrong chain for its key")]
    WrongChain,
    #[error("straddles two blocks")]
    CrossesBlockBoundary,
    /// Only `read_only.rs` reports this. The check in this file reports a circular chain as `NotAllocated`.
    #[error("leads round in a circle")]
    Cycle,
    #[error("lies in free space, or overlaps another")]
    NotAllocated,
    #[error("repeats a key")]
    DuplicateKey,
    #[error("belongs to no table")]
    UnknownTable,
    #[error("is too short for its table")]
    ValueTooShort,
}

/// Makes the checks that need no other record than `record`, which was found in the chain at
/// `head_index`. They are therefore also valid in a zone that is in use.
pub(crate) fn check_record(
    memory: &Memory<'_>,
    head_index: usize,
    record: Record<'_>,
) -> Result<(), RecordDamage> {
    let table = record.table();
    let is_well_formed = match table {
        TableId::CATALOGUE => Descriptor::from_record(record).is_some() && TableKey::read(record).is_some(),
        TableId::HOLDS => HoldCounter::read(record).is_some(),
        _ => KeyParts::new(record.key).is_well_formed(),
    };
    if !is_well_formed || !record.state().is_valid() {
        return Err(RecordDamage::Malformed);
    }

    let key_hash = memory.seed.hash(table, record.key);
    if memory.head_index(table, key_hash) != head_index {
        return Err(RecordDamage::WrongChain);
    }

    // The heap is allocated in *granules* of 32 bytes, and a *block* is 64 granules. The allocator puts a
    // record that fits in a block within one block, and starts a longer record at the start of a block.
    let offset_in_block = record.location.granule() % BLOCK_GRANULES;
    let granules_in_first_block = granules_for(record.word_count()).min(BLOCK_GRANULES);
    if offset_in_block + granules_in_first_block > BLOCK_GRANULES {
        return Err(RecordDamage::CrossesBlockBoundary);
    }
    Ok(())
}

/// The state of one check of a whole zone.
struct Checker<'a> {
    memory: &'a Memory<'a>,
    /// The allocated space for which no record has been found so far.
    unaccounted: UnaccountedSpace,
    /// The tables that have been found in the catalogue.
    tables: FxHashMap<TableId, KnownTable>,
    /// A digest of each live key in the current chain. Equal keys are always in the same chain.
    keys_in_chain: FxHashSet<u64>,
    report: Report,
}

struct KnownTable {
    /// The least number of 64-bit words that a value in the table must have.
    value_words: usize,
    /// False if the table has been removed with `Zone::retire`.
    is_live: bool,
}

impl<'a> Checker<'a> {
    fn new(memory: &'a Memory<'a>) -> Self {
        let mut unaccounted = UnaccountedSpace::default();
        // Copy the whole bitmap of allocated space in one step.
        unaccounted.copy_more(memory, usize::MAX);
        Checker {
            memory,
            unaccounted,
            tables: FxHashMap::default(),
            keys_in_chain: FxHashSet::default(),
            report: Report::default(),
        }
    }

    fn run(mut self) -> Result<Report, ZoneDamage> {
        self.check_counters()?;

        // The catalogue comes first, so that every table is known before its records are met.
        let sections = self.memory.sections;
        for head_index in sections.catalogue().chain(sections.holds()).chain(sections.records()) {
            self.check_chain(head_index)?;
        }

        let stored_checksum = self.memory.control.close_checksum.load(Relaxed);
        if stored_checksum != 0 && stored_checksum != contents_checksum(self.memory) {
            return Err(ZoneDamage::ChecksumMismatch);
        }

        while let Some(leaked) = self.unaccounted.pop_block() {
            // The mask has a bit for each leaked granule in one block.
            self.report.leaked += u64::from(leaked.mask.count_ones()) * GRANULE_BYTES as u64;
        }
        Ok(self.report)
    }

    fn check_counters(&self) -> Result<(), ZoneDamage> {
        let control = self.memory.control;
        let is_epoch_valid = VALID_EPOCHS.contains(&control.epoch.0.load(Relaxed));
        let counters = [&control.last_owner_id, &control.declarations, &control.clock];
        let are_counters_valid = counters.iter().all(|counter| counter.load(Relaxed) < COUNTER_LIMIT);
        if !is_epoch_valid || !are_counters_valid {
            return Err(ZoneDamage::CounterOutOfRange);
        }
        Ok(())
    }

    fn check_chain(&mut self, head_index: usize) -> Result<(), ZoneDamage> {
        let mut location = RecordRef(self.memory.heads[head_index].load(Relaxed));
        if location == RecordRef::NULL {
            return Ok(());
        }
        self.keys_in_chain.clear();
        // A circular chain ends this loop too. When a record is met for the second time, its space has
        // been accounted for already, and that is an error.
        while location != RecordRef::NULL {
            match self.check_record_at(head_index, location) {
                Ok(record) => location = record.next(),
                Err(damage) => return Err(ZoneDamage::Record { location, head_index, damage }),
            }
        }
        Ok(())
    }

    /// Checks the record at `location` by itself and against the records before it, and returns it.
    fn check_record_at(
        &mut self,
        head_index: usize,
        location: RecordRef,
    ) -> Result<Record<'a>, RecordDamage> {
        let record = self.memory.record(location).ok_or(RecordDamage::OutOfBounds)?;
        check_record(self.memory, head_index, record)?;
        if !self.unaccounted.account_for(record) {
            return Err(RecordDamage::NotAllocated);
        }

        // A key may have any number of dead records, but only one live record.
        let is_live = !record.state().is_dead();
        if is_live {
            let is_new_key = self.keys_in_chain.insert(self.key_digest(record));
            if !is_new_key {
                return Err(RecordDamage::DuplicateKey);
            }
        }

        match record.table() {
            // An in-flight gauge takes a *hold* on its series for each open request. Each process counts its
            // holds in records of its own, so that a dead process's requests stop counting. Those records are
            // in this built-in table, which the catalogue does not list.
            TableId::HOLDS => {}
            TableId::CATALOGUE => {
                let value_words = TableKey::read(record).map_or(0, |key| key.value_words);
                // A table's id is the location of its record in the catalogue.
                self.tables.insert(TableId(location), KnownTable { value_words, is_live });
                self.report.tables += u64::from(is_live);
            }
            table_id => {
                let table = self.tables.get(&table_id).ok_or(RecordDamage::UnknownTable)?;
                if record.value.len() < table.value_words {
                    return Err(RecordDamage::ValueTooShort);
                }
                self.report.records += u64::from(is_live && table.is_live);
            }
        }
        Ok(record)
    }

    /// Returns a number that stands for the table and key of `record`.
    ///
    /// The key's hash alone would tell keys apart less well. The top bits of a hash choose its chain, so they
    /// are much the same for all the keys in one chain.
    fn key_digest(&self, record: Record<'_>) -> u64 {
        let key_hash = self.memory.seed.hash(record.table(), record.key);
        let key_words = record.key.iter().map(|word| word.load(Relaxed));
        checksum(key_words.chain([key_hash.0]))
    }
}
