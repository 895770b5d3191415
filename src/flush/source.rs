//! Reading the changes of one flushed metric's table.

use std::sync::atomic::Ordering::Relaxed;

use shmeter_shm::{Entry, Holds, TableInfo, Zone};
use smallvec::SmallVec;
use uuid::Uuid;

use super::change::{Delta, Flushed};
use crate::Kind;
use crate::flush::stored::series_key;
use crate::format::shape::Shape;
use crate::format::store_schema::{Fingerprint, StoreSchema};
use crate::format::table_kind::TableKind;
use crate::format::tracking::{FlushPhase, FlushTracking};
use crate::format::value::first_float;

/// A table whose changes are flushed.
pub(crate) struct Source {
    pub(crate) table: TableInfo,
    pub(crate) shape: Shape,
    pub(crate) phase: FlushPhase,
    overflow: bool,
    pub(crate) stored: StoreSchema,
    pub(crate) fingerprint: Fingerprint,
    /// Where each label of `stored` is in the table's keys.
    places: Vec<usize>,
    /// Whether the zone has `stored` for the sender to find.
    pub(crate) is_described: bool,
    /// Whether all its series have been flushed since the store may have lost them. For gauges.
    pub(crate) is_introduced: bool,
    /// Whether it is a gauge that has been flushed for the last time.
    pub(crate) is_over: bool,
}

impl Source {
    pub(crate) fn of(table: &TableInfo) -> Option<Source> {
        let (tracking, role) = (FlushTracking::from_table(table)?, TableKind::from_table(table)?);
        let shape = role.shape()?.clone();
        let stored = StoreSchema::for_table(table, &shape, tracking);
        Some(Source {
            table: table.clone(),
            phase: tracking.phase,
            overflow: matches!(role, TableKind::Overflow(_) | TableKind::ShadowOverflow(_)),
            fingerprint: stored.fingerprint(),
            places: stored.label_positions_in(&shape),
            is_described: false,
            is_over: stored.shape.kind == Kind::Gauge && tracking.phase == FlushPhase::Off,
            is_introduced: stored.shape.kind != Kind::Gauge,
            stored,
            shape,
        })
    }

    /// For after a cut that has left nothing behind.
    pub(crate) fn note_whole_cut(&mut self, zone: &Zone) {
        self.is_over |=
            self.stored.shape.kind == Kind::Gauge && (self.table.retired || self.phase != FlushPhase::On);
        FlushTracking::turn_off(zone, &self.table);
    }

    pub(crate) fn has_flushed_words(&self, entry: Entry<'_>) -> bool {
        entry.value().len() > self.shape.words() && self.stored.shape.kind != Kind::Gauge
    }

    /// What a series has gained, or an event that has not been flushed.
    pub(crate) fn gain(&self, entry: Entry<'_>) -> Option<(Delta, Flushed)> {
        if self.shape.kind != Kind::Event {
            return Delta::of(&self.shape, entry.value());
        }
        entry.value().first().filter(|flushed| flushed.load(Relaxed) == 0)?;
        Some((Delta::Event(Uuid::from_slice(&entry.key().last()?.to_vec()).ok()?), [1][..].into()))
    }

    /// Where a gauge stands. A deleted series that has a successor has nothing to say.
    pub(crate) fn level(&self, entry: Entry<'_>, holds: &Holds, zone: &Zone) -> Option<Delta> {
        if self.is_over {
            return None;
        } else if entry.is_deleted() && !self.table.retired {
            let key: Vec<Vec<u8>> = entry.key().map(|value| value.to_vec()).collect();
            let successor = zone.open_table(&self.table).and_then(|table| table.read(&key, |_| ()));
            return successor.is_none().then_some(Delta::Ended);
        }
        let is_held = self.shape.kind == Kind::InFlight;
        Some(Delta::Level(if is_held { holds.on(entry) as f64 } else { first_float(entry.value()) }))
    }

    pub(crate) fn key(&self, entry: Entry<'_>, instance: &str, buffer: &mut Vec<u8>) -> String {
        buffer.clear();
        let append = |value: shmeter_shm::KeyPart<'_>| {
            let start = buffer.len();
            value.append_to(buffer);
            start..buffer.len()
        };
        let spans: SmallVec<[_; 8]> = entry.key().map(append).collect();
        let values =
            self.places.iter().map(|&place| spans.get(place).map_or(&[][..], |span| &buffer[span.clone()]));
        let instance = (self.stored.shape.kind == Kind::Gauge).then_some(instance.as_bytes());
        series_key(values.chain(instance), self.overflow)
    }
}
