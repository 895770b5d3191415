//! [`TableInfo`], a copy of what the zone's catalogue says about one table.
//!
//! The catalogue is the zone's built-in list of its tables. See `raw/catalogue.rs`.

use std::time::Duration;

use crate::raw::catalogue::TableKey;
use crate::raw::descriptor::Descriptor;
use crate::raw::owner::OwnerId;
use crate::raw::record::{Record, TableId};
use crate::sync::Ordering::Relaxed;

/// A description of a table, as it was when [`View::tables`](crate::View::tables) listed it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableInfo {
    /// The id that [`Entry::table`](crate::Entry::table) returns for the table's records.
    pub id: TableId,
    /// The name that the table was declared with.
    pub name: Vec<u8>,
    /// The length of the table's values, in 64-bit words.
    pub words: usize,
    /// How long a record lasts without a write, or `None` if records do not expire.
    pub expire: Option<Duration>,
    /// How many records the table has, including deleted records that have not been reclaimed yet.
    pub records: u32,
    /// A number that is not 0 if the zone notes which of the table's records change. See
    /// [`Table::track`](crate::Table::track).
    pub tracking: u64,
    /// Whether the table has been removed with [`Zone::retire`](crate::Zone::retire), and is waiting to
    /// be reclaimed.
    pub retired: bool,
    /// The number of the table's latest declaration, where each call of `Zone::table` in the zone is a
    /// declaration and gets the next number. `View::tables` sorts by this number, and `Zone::retire` uses it
    /// to notice that the table has been declared again.
    pub(crate) last_declaration: u64,
    /// The newest of the owners that have declared the table. An *owner* is one opening of the zone by a
    /// process. `Reclaimer::is_established` checks that all older owners have gone, because after a reload an
    /// old process could still declare a table that this one replaces.
    pub(crate) newest_declarer: OwnerId,
}

impl TableInfo {
    /// Reads a record of the catalogue. Returns `None` if the record is damaged.
    pub(crate) fn read(record: Record<'_>) -> Option<TableInfo> {
        let descriptor = Descriptor::from_record(record)?;
        let key = TableKey::read(record)?;
        let ttl_millis = descriptor.ttl_millis.load(Relaxed);
        Some(TableInfo {
            id: TableId(record.location),
            name: key.name,
            words: key.value_words,
            expire: (ttl_millis != 0).then(|| Duration::from_millis(ttl_millis)),
            records: descriptor.counts().records,
            tracking: descriptor.tracking.load(Relaxed),
            retired: record.state().is_dead() || descriptor.is_retiring(),
            last_declaration: descriptor.last_declaration.load(Relaxed),
            newest_declarer: OwnerId(descriptor.newest_declarer.load(Relaxed)),
        })
    }
}
