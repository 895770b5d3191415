//! Tables. Each is described by a record of the catalogue, whose place is the table's id.
//!
//! Declaring a table is creating that record, so racing declarers agree on one. Retiring it is
//! deleting that record, which the reclaimer frees only when the table is empty and everyone who
//! could know its id has gone.

use super::Memory;
use super::heap::Priority;
use super::index::{Blueprint, InsertError};
use super::key::{KeyParts, Parts};
use super::record::{Record, TableId};
use crate::sync::{AtomicU64, Ordering::*};

const DESCRIPTOR_WORDS: usize = 6;
/// What a creator adds to the tally: one to the count, and one to the number of attempts above it.
const ATTEMPT: u64 = 1 << 32 | 1;

/// In place of a table's `declared`, once its retirement is decided.
const RETIRING: u64 = u64::MAX;

/// The value of a catalogue record. Its key is the table's name, then its value's length in words.
#[derive(Clone, Copy)]
pub(crate) struct Descriptor<'a> {
    /// Attempts to create in the upper half, and records that count toward the limit in the lower.
    pub(crate) tally: &'a AtomicU64,
    /// Milliseconds without a write after which a record expires, or 0.
    pub(crate) ttl: &'a AtomicU64,
    /// Nonzero if changes are marked.
    pub(crate) tracked: &'a AtomicU64,
    /// The zone's number of declarations when this table was last declared.
    pub(crate) declared: &'a AtomicU64,
    /// The newest owner that has declared it.
    pub(crate) declarer: &'a AtomicU64,
    /// The newest owner that there was when it was seen retired, or 0.
    pub(crate) retired: &'a AtomicU64,
}

impl<'a> Descriptor<'a> {
    pub(crate) fn of(record: Record<'a>) -> Option<Self> {
        let [tally, ttl, tracked, declared, declarer, retired]: &[_; DESCRIPTOR_WORDS] =
            record.value.first_chunk()?;
        Some(Descriptor { tally, ttl, tracked, declared, declarer, retired })
    }

    /// Notes a declaration, unless the table is being retired.
    ///
    /// This and [`Descriptor::condemn`] change the same word, so a table is never retired under
    /// someone who has just declared it. Whoever finds a table condemned may finish killing it.
    pub(crate) fn confirm(self, declaration: u64) -> bool {
        self.declared.fetch_max(declaration.min(RETIRING - 1), Relaxed) != RETIRING
    }

    /// Decides to retire the table, if `declaration` is still its latest.
    pub(crate) fn condemn(self, declaration: u64) -> bool {
        declaration != 0 && self.declared.compare_exchange(declaration, RETIRING, Relaxed, Relaxed).is_ok()
    }

    pub(crate) fn is_condemned(self) -> bool {
        self.declared.load(Relaxed) == RETIRING
    }
}

/// The name and value length in the key of a catalogue record.
pub(crate) fn identity(record: Record<'_>) -> Option<(Vec<u8>, usize)> {
    let mut parts = KeyParts(record.key);
    let name = parts.next()?.to_vec();
    let words = u32::from_le_bytes(parts.next()?.to_vec().try_into().ok()?);
    Some((name, words as usize))
}

impl<'a> Memory<'a> {
    /// Finds or creates a table. The caller is pinned.
    pub(crate) fn declare(&self, name: &[u8], words: u32) -> Result<(TableId, Descriptor<'a>), InsertError> {
        let blueprint = Blueprint {
            words: DESCRIPTOR_WORDS,
            initial: &[],
            limit: u32::MAX,
            priority: Priority::Essential,
        };
        let (record, _) =
            self.upsert(TableId::CATALOGUE, &Parts(&[name, &words.to_le_bytes()]), blueprint)?;
        Ok((TableId(record.at), Descriptor::of(record).ok_or(InsertError::Full)?))
    }

    /// The catalogue record of a live table. The caller is pinned.
    pub(crate) fn find_table(&self, name: &[u8], words: u32) -> Option<Record<'a>> {
        self.find(TableId::CATALOGUE, &Parts(&[name, &words.to_le_bytes()]))
    }

    /// `None` for the built-in tables.
    pub(crate) fn descriptor(&self, table: TableId) -> Option<Descriptor<'a>> {
        Descriptor::of(self.record(table.0)?)
    }

    /// Counts a record that is about to be created.
    pub(crate) fn count(&self, table: TableId, limit: u32) -> Result<(), InsertError> {
        let Some(table) = self.descriptor(table) else { return Ok(()) };
        let admit = |tally: u64| ((tally as u32) < limit).then(|| tally.wrapping_add(ATTEMPT));
        table.tally.fetch_update(Relaxed, Relaxed, admit).map(drop).map_err(|_| InsertError::Limit)
    }

    pub(crate) fn uncount(&self, table: TableId) {
        if let Some(table) = self.descriptor(table) {
            let _ = table.tally.fetch_update(Relaxed, Relaxed, |tally| (tally as u32 > 0).then(|| tally - 1));
        }
    }
}
