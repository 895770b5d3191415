//! Reading the changes of one flushed metric's table.

use std::sync::atomic::Ordering::Relaxed;

use shmeter_shm::{Entry, Holds, TableInfo, Zone};
use smallvec::SmallVec;
use uuid::Uuid;

use super::change::{Delta, Flushed};
use super::stored::{Fingerprint, Stored, series_key};
use super::tracking::{Phase, Tracking};
use crate::Kind;
use crate::catalogue::{Role, Shape};
use crate::value::first_float;

/// A table whose changes are flushed.
pub(super) struct Source {
    pub(super) table: TableInfo,
    pub(super) shape: Shape,
    pub(super) phase: Phase,
    overflow: bool,
    pub(super) stored: Stored,
    pub(super) fingerprint: Fingerprint,
    /// Where each label of `stored` is in the table's keys.
    places: Vec<usize>,
    /// Whether the zone has `stored` for the sender to find.
    pub(super) is_described: bool,
    /// Whether all its series have been flushed since the store may have lost them. For gauges.
    pub(super) is_introduced: bool,
    /// Whether it is a gauge that has been flushed for the last time.
    pub(super) is_over: bool,
}

impl Source {
    pub(super) fn of(table: &TableInfo) -> Option<Source> {
        let (tracking, role) = (Tracking::of(table)?, Role::of(table)?);
        let shape = role.shape()?.clone();
        let stored = Stored::of_table(table, &shape, tracking);
        Some(Source {
            table: table.clone(),
            phase: tracking.phase,
            overflow: matches!(role, Role::Overflow(_) | Role::ShadowOverflow(_)),
            fingerprint: stored.fingerprint(),
            places: stored.places_in(&shape),
            is_described: false,
            is_over: stored.shape.kind == Kind::Gauge && tracking.phase == Phase::Off,
            is_introduced: stored.shape.kind != Kind::Gauge,
            stored,
            shape,
        })
    }

    /// For after a cut that has left nothing behind.
    pub(super) fn note_whole_cut(&mut self, zone: &Zone) {
        self.is_over |=
            self.stored.shape.kind == Kind::Gauge && (self.table.retired || self.phase != Phase::On);
        Tracking::turn_off(zone, &self.table);
    }

    pub(super) fn has_flushed_words(&self, entry: Entry<'_>) -> bool {
        entry.value().len() > self.shape.words() && self.stored.shape.kind != Kind::Gauge
    }

    /// What a series has gained, or an event that has not been flushed.
    pub(super) fn gain(&self, entry: Entry<'_>) -> Option<(Delta, Flushed)> {
        if self.shape.kind != Kind::Event {
            return Delta::of(&self.shape, entry.value());
        }
        entry.value().first().filter(|flushed| flushed.load(Relaxed) == 0)?;
        Some((Delta::Event(Uuid::from_slice(&entry.key().last()?.to_vec()).ok()?), [1][..].into()))
    }

    /// Where a gauge stands. A deleted series that has a successor has nothing to say.
    pub(super) fn level(&self, entry: Entry<'_>, holds: &Holds, zone: &Zone) -> Option<Delta> {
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

    pub(super) fn key(&self, entry: Entry<'_>, instance: &str, buffer: &mut Vec<u8>) -> String {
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
