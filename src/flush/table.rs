//! One table of the zone that belongs to a flushed metric, and how to read changes from its series.
//!
//! A metric can have several tables, such as one for its ordinary series and one for its *overflow* series,
//! which take the writes of series that could not be created. Each is a [`FlushedTable`] of its own, and
//! their changes go to the same metric in the store.
//!
//! - The *journal* is the zone's queue of changes that wait for the store.
//! - A *checkpoint* is the step of a flush that moves the series' changes into the journal.
//! - A gauge's *level* is its current value.
//! - A *retired* table has been removed, but its records may still have changes to flush.

use std::ops::Range;

use shmeter_shm::{Entry, Holds, TableInfo, Zone};
use smallvec::SmallVec;

use super::change::Delta;
use super::gain::{Gain, event_gain, series_gain};
use super::series_key::{self, SeriesKind};
use crate::Kind;
use crate::format::shape::Shape;
use crate::format::store_schema::{Fingerprint, StoreSchema};
use crate::format::table_kind::TableKind;
use crate::format::tracking::{FlushPhase, FlushTracking};
use crate::format::value::first_float;

/// What checkpoints need to know about a table, worked out once and kept while the table is unchanged.
pub(super) struct FlushedTable {
    info: TableInfo,
    /// The metric as it was declared, which gives the layout of the table's keys and records.
    shape: Shape,
    /// Whether the metric is still declared with `flush`, is to be flushed once more, or no longer is.
    pub(super) phase: FlushPhase,
    series_kind: SeriesKind,
    /// The metric as the store knows it.
    pub(super) schema: StoreSchema,
    /// The hash of `schema`, by which the journal names the metric.
    pub(super) fingerprint: Fingerprint,
    /// For each label in the store's order, its position in the table's keys.
    label_positions: Vec<usize>,
    /// Whether `schema` has been [saved in the zone](super::descriptions), where the thread that sends the
    /// journal looks it up.
    pub(super) is_described: bool,
    /// Whether this is a gauge whose levels the store may lack, so that even unchanged ones must be sent.
    /// That happens when the flush first sees the table, and after an outage that may have emptied the store.
    pub(super) needs_resend: bool,
    /// Whether this is a gauge that has been flushed for the last time.
    pub(super) has_ended: bool,
}

impl FlushedTable {
    /// Returns `None` unless the table holds the series of a metric that is flushed, or once was.
    pub(super) fn new(info: &TableInfo) -> Option<FlushedTable> {
        let tracking = FlushTracking::from_table(info)?;
        let table_kind = TableKind::from_table(info)?;
        let shape = table_kind.shape()?.clone();
        let series_kind = match table_kind {
            TableKind::Overflow(_) | TableKind::ShadowOverflow(_) => SeriesKind::Overflow,
            _ => SeriesKind::Regular,
        };
        let schema = StoreSchema::for_table(info, &shape, tracking);
        let is_gauge = schema.shape.kind == Kind::Gauge;
        Some(FlushedTable {
            info: info.clone(),
            phase: tracking.phase,
            series_kind,
            fingerprint: schema.fingerprint(),
            label_positions: schema.label_positions_in(&shape),
            is_described: false,
            needs_resend: is_gauge,
            has_ended: is_gauge && tracking.phase == FlushPhase::Off,
            schema,
            shape,
        })
    }

    /// Whether `current`, the table as the zone lists it now, still matches the `TableInfo` that this
    /// `FlushedTable` was made from.
    pub(super) fn is_up_to_date(&self, current: &TableInfo) -> bool {
        self.info.name == current.name
            && self.info.tracking == current.tracking
            && self.info.expire == current.expire
            && self.info.retired == current.retired
    }

    /// Whether the store sees this metric as a gauge. That is true of gauges, and of in-flight metrics, which
    /// count things in progress.
    pub(super) fn is_gauge(&self) -> bool {
        self.schema.shape.kind == Kind::Gauge
    }

    pub(super) fn is_event(&self) -> bool {
        self.shape.kind == Kind::Event
    }

    /// Records that a checkpoint has moved all of this table's changes into the journal. If the metric has
    /// been removed, or has lost its `flush`, that checkpoint was the last one that it needed.
    pub(super) fn record_complete_checkpoint(&mut self, zone: &Zone) {
        let is_no_longer_flushed = self.info.retired || self.phase != FlushPhase::On;
        if self.is_gauge() && is_no_longer_flushed {
            self.has_ended = true;
        }
        // This does nothing unless the table was waiting for its last flush.
        FlushTracking::turn_off(zone, &self.info);
    }

    /// Whether a series' record ends with flushed words: the 64-bit words in which the flush records how much
    /// it has taken. A gauge has none, and nor has a series that was created before its metric got a `flush`
    /// setting.
    pub(super) fn has_flushed_words(&self, entry: Entry<'_>) -> bool {
        entry.value().len() > self.shape.words() && !self.is_gauge()
    }

    /// Returns what a series has gained since it was last flushed, or an event that has not been flushed.
    /// A gauge never has a gain: see [`FlushedTable::level`].
    pub(super) fn gain(&self, entry: Entry<'_>) -> Option<Gain> {
        if self.is_event() { event_gain(entry) } else { series_gain(&self.shape, entry.value()) }
    }

    /// Returns what the store must be told about a gauge's series, if anything.
    ///
    /// An in-flight metric takes a *hold* on a series for each thing in progress, such as an open request.
    /// `holds` counts only those of living processes, and that count is the series' level.
    pub(super) fn level(&self, entry: Entry<'_>, holds: &Holds, zone: &Zone) -> Option<Delta> {
        if self.has_ended {
            return None;
        }
        // The store repeats a gauge's last level in later windows, so it must be told that a deleted series
        // has ended. The series of a retired table instead report their last level, and then end together.
        if entry.is_deleted() && !self.info.retired {
            // If the series has been created again, its new record reports the level, so the store must not
            // be told that the series has ended.
            return if self.has_live_series(entry, zone) { None } else { Some(Delta::SeriesEnded) };
        }
        let level = match self.shape.kind {
            Kind::InFlight => holds.on(entry) as f64,
            _ => first_float(entry.value()),
        };
        Some(Delta::Level(level))
    }

    /// Whether the table has a live series with the same labels as `deleted`.
    fn has_live_series(&self, deleted: Entry<'_>, zone: &Zone) -> bool {
        let key: Vec<Vec<u8>> = deleted.key().map(|value| value.to_vec()).collect();
        zone.open_table(&self.info).is_some_and(|table| table.read(&key, |_| ()).is_some())
    }

    /// Returns a series' key in the store. That of a gauge ends with `instance`, this host's name, because
    /// the levels of different hosts are kept apart. `buffer` is scratch space.
    pub(super) fn store_key(&self, entry: Entry<'_>, instance: &str, buffer: &mut Vec<u8>) -> String {
        buffer.clear();
        let mut value_ranges: SmallVec<[Range<usize>; 8]> = SmallVec::new();
        for value in entry.key() {
            let start = buffer.len();
            value.append_to(buffer);
            value_ranges.push(start..buffer.len());
        }
        let values = self.label_positions.iter().map(|&position| match value_ranges.get(position) {
            Some(range) => &buffer[range.clone()],
            None => &[],
        });
        let instance_value = self.is_gauge().then_some(instance.as_bytes());
        series_key::encode(values.chain(instance_value), self.series_kind)
    }
}
