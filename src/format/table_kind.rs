//! What each table in the zone is for.
//!
//! The name of every table that this crate creates is a [`TableKind`] as JSON, such as
//! `{"prefix":"shmeter_"}`. The zone therefore describes itself, and a process that has declared no
//! metrics can still scrape, reclaim and flush all of them. Some tables have no records at all, and
//! exist only so that their name can store a piece of text.
//!
//! A `Shape` is the part of a metric's declaration that determines how its series are stored. A record's
//! value is an array of 64-bit *words*.

use serde::{Deserialize, Serialize};
use shmeter_shm::TableInfo;

use super::description::Description;
use super::meter::Meter;
use super::quota::{self, QuotaDeclaration};
use super::shape::Shape;
use super::{exemplar, journal};

/// What a table is for. The `serde` names of the variants and fields are part of the zone's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TableKind {
    /// A metric's series, keyed by their label values.
    Series(Shape),
    /// A metric's overflow series, which take the writes for which no series could be created. In their
    /// keys, every value is empty except those of the labels in [`Spec::keep`](crate::Spec::keep).
    Overflow(Shape),
    /// An empty table that stores the help text of the metric called `name`.
    Help { name: String, text: String },
    /// An empty table that stores the prefix of the built-in metrics' names.
    Prefix(String),
    /// The latest exemplars of a metric's series. `label` is the name of the exemplars' one label.
    Exemplars { shape: Shape, label: String },
    /// A metric's shadow series, which are flushed but never scraped.
    ///
    /// A series that was created before its metric got a `flush` setting lacks the words in which the
    /// flush notes its progress, and a record cannot grow. So each write to such a series is repeated
    /// in a shadow series, which has those words.
    Shadow(Shape),
    /// The overflow series of a [`Shadow`](TableKind::Shadow) table.
    ShadowOverflow(Shape),
    /// The header of the journal (where changes wait for the store), as a single record.
    Journal,
    /// The headers of the journal's queues, keyed by the fingerprint of each queue's metric.
    JournalQueues,
    /// The pages that hold the journal's contents.
    JournalPages,
    /// An empty table that stores the description of a metric which has changes in the journal. The thread
    /// that sends those changes to the store looks the metric up here.
    #[serde(rename = "stored")]
    Description(Description),
    /// The usage of one flow or stock that has not yet reached the ledger. The table for `Meter::Marks` is
    /// the exception. It lists the tenants' resources that the application has asked the reader to measure
    /// again.
    Meter(Meter),
    /// Each tenant's total under one quota.
    Quota(QuotaDeclaration),
}

impl TableKind {
    /// Returns the name of the table of this kind.
    pub(crate) fn table_name(&self) -> Vec<u8> {
        // Serializing cannot fail, as there is no map with keys other than strings.
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// Returns the kind of `table`, or `None` if some other user of the zone created the table.
    pub(crate) fn from_table(table: &TableInfo) -> Option<TableKind> {
        let kind = serde_json::from_slice::<TableKind>(&table.name);
        // A name that does not parse, or values of another length, show that the table is not this
        // crate's.
        kind.ok().filter(|kind| kind.words() == table.words)
    }

    /// Returns the description that `table` stores, if it is a table of that kind.
    pub(crate) fn description_of(table: &TableInfo) -> Option<Description> {
        // Checking the start of the name saves parsing the JSON of all the other tables.
        if !table.name.starts_with(b"{\"stored\"") {
            return None;
        }
        match TableKind::from_table(table) {
            Some(TableKind::Description(description)) => Some(description),
            _ => None,
        }
    }

    /// Returns the meter whose usage `table` holds, if it is a table of that kind.
    pub(crate) fn meter_of(table: &TableInfo) -> Option<Meter> {
        // Checking the start of the name saves parsing the JSON of all the other tables.
        if !table.name.starts_with(b"{\"meter\"") {
            return None;
        }
        match TableKind::from_table(table) {
            Some(TableKind::Meter(meter)) => Some(meter),
            _ => None,
        }
    }

    /// Returns the quota whose totals `table` holds, if it is a table of that kind.
    pub(crate) fn quota_of(table: &TableInfo) -> Option<QuotaDeclaration> {
        // Checking the start of the name saves parsing the JSON of all the other tables.
        if !table.name.starts_with(b"{\"quota\"") {
            return None;
        }
        match TableKind::from_table(table) {
            Some(TableKind::Quota(declaration)) => Some(declaration),
            _ => None,
        }
    }

    /// Returns how many words the value of every record in the table has, at the least. A series that is
    /// flushed may have more, in which the flush notes its progress.
    pub(crate) fn words(&self) -> usize {
        match self {
            TableKind::Series(shape)
            | TableKind::Overflow(shape)
            | TableKind::Shadow(shape)
            | TableKind::ShadowOverflow(shape) => shape.words(),
            TableKind::Exemplars { .. } => exemplar::WORDS,
            TableKind::Journal => journal::HEADER_WORDS,
            TableKind::JournalQueues => journal::QUEUE_WORDS,
            TableKind::JournalPages => journal::PAGE_WORDS,
            TableKind::Meter(meter) => meter.words(),
            TableKind::Quota(_) => quota::WORDS,
            TableKind::Help { .. } | TableKind::Prefix(_) | TableKind::Description(_) => 0,
        }
    }

    /// Returns the shape of the metric whose series the table holds, or `None` if it holds no series.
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
