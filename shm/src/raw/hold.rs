//! Counts that die with their process.
//!
//! Each owner counts its holds on a record in a cell of its own, which is a record like any other:
//!
//! ```text
//! key:  | owner | table | hash of the held key |      value:  | count |
//! ```
//!
//! A cell names a key and not a place, so a record that is deleted and created again keeps its holds.

use super::Memory;
use super::epoch::OwnerId;
use super::heap::Priority;
use super::index::{Blueprint, InsertError};
use super::key::KeyHash;
use super::record::{Record, Ref, TableId};
use crate::sync::{Ordering::*, pause};

/// A reading of a cell.
pub(crate) struct Cell {
    pub(crate) owner: OwnerId,
    pub(crate) table: TableId,
    pub(crate) held: KeyHash,
    pub(crate) count: u64,
}

impl Cell {
    pub(crate) fn read(record: Record<'_>) -> Option<Cell> {
        let ([owner, table, held], [count]) = (record.key, record.value) else { return None };
        Some(Cell {
            owner: OwnerId(owner.load(Relaxed)),
            table: TableId(Ref(table.load(Relaxed) as u32)),
            held: KeyHash(held.load(Relaxed)),
            // Acquire pairs with the Release in `release`, which precedes the cell's reuse.
            count: count.load(Acquire),
        })
    }
}

impl Memory<'_> {
    /// Adds a hold, and returns its cell. The caller is pinned.
    pub(crate) fn hold(
        &self,
        owner: OwnerId,
        table: TableId,
        held: KeyHash,
        priority: Priority,
    ) -> Result<Ref, InsertError> {
        let key = [owner.0, table.0.0.into(), held.0];
        let blueprint = Blueprint { words: 1, initial: &[], limit: u32::MAX, priority };
        let (cell, _) = self.upsert(TableId::HOLDS, key.as_slice(), blueprint)?;
        cell.value.first().ok_or(InsertError::Full)?.fetch_add(1, Relaxed);
        pause("hold.taken");
        Ok(cell.at)
    }

    /// Takes a hold away. It needs no pin: a living owner's cell stays while it is above zero.
    pub(crate) fn release(&self, cell: Ref) {
        if let Some([count]) = self.record(cell).map(|cell| cell.value) {
            count.fetch_sub(1, Release);
        }
    }
}
