//! What each table of the zone is for, as told by its name.

use serde::{Deserialize, Serialize};
use shmeter_shm::TableInfo;

use super::description::Description;
use super::meter::Meter;
use super::shape::Shape;
use super::{exemplar, journal};

/// What a table is for. This is part of the zone's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TableKind {
    /// A metric's series, keyed by their label values.
    Series(Shape),
    /// The series that take a metric's overflow. Labels that are not kept are empty in the key.
    Overflow(Shape),
    /// An empty table that carries a help line.
    Help { name: String, text: String },
    /// An empty table that carries the start of the built-in names.
    Prefix(String),
    /// The latest exemplars of a metric's series, and the name of their label.
    Exemplars { shape: Shape, label: String },
    /// Series that are only flushed. Each repeats the writes to one that is older than its metric's
    /// `flush`, and so has no room to note what has been flushed.
    Shadow(Shape),
    /// The overflow of those.
    ShadowOverflow(Shape),
    /// One record, which says how the journal stands.
    Journal,
    /// The journal's contents.
    JournalPages,
    /// An empty table that describes a metric which the journal speaks of.
    #[serde(rename = "stored")]
    Description(Description),
    /// Usage that has yet to reach the ledger.
    Meter(Meter),
}

impl TableKind {
    pub(crate) fn table_name(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// `None` for a table that someone else keeps in the same zone.
    pub(crate) fn from_table(table: &TableInfo) -> Option<TableKind> {
        serde_json::from_slice(&table.name).ok().filter(|role: &TableKind| role.words() == table.words)
    }

    /// The description that `table` carries, if it is a table of that kind.
    pub(crate) fn description_of(table: &TableInfo) -> Option<Description> {
        match table.name.starts_with(b"{\"stored\"").then(|| TableKind::from_table(table))?? {
            TableKind::Description(description) => Some(description),
            _ => None,
        }
    }

    /// The meter whose usage `table` holds, if it is a table of that kind.
    pub(crate) fn meter_of(table: &TableInfo) -> Option<Meter> {
        match table.name.starts_with(b"{\"meter\"").then(|| TableKind::from_table(table))?? {
            TableKind::Meter(meter) => Some(meter),
            _ => None,
        }
    }

    pub(crate) fn words(&self) -> usize {
        match self {
            TableKind::Journal => journal::HEADER_WORDS,
            TableKind::Meter(meter) => meter.words(),
            TableKind::Exemplars { .. } => exemplar::WORDS,
            TableKind::JournalPages => journal::PAGE_WORDS,
            _ => self.shape().map_or(0, Shape::words),
        }
    }

    /// That of the metric whose series the table has, if it has any.
    pub(crate) fn shape(&self) -> Option<&Shape> {
        match self {
            TableKind::Series(shape)
            | TableKind::Overflow(shape)
            | TableKind::Shadow(shape)
            | TableKind::ShadowOverflow(shape) => Some(shape),
            _ => None,
        }
    }
}
