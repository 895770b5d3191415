//! A metric as the store knows it. Its name, description and keys are part of the store's format.
//!
//! A series' key is its label values as a JSON array, in the order of the labels' names. That of an
//! overflow series has `!` in front. A histogram's cells add `sum`, or the number of a bucket.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shmeter_shm::{TableInfo, Zone};

use super::tracking::{Phase, Tracking};
use crate::Kind;
use crate::catalogue::{Role, Shape};
use crate::store::{Announcement, Millis};

pub(crate) const INSTANCE: &str = "instance";
pub(crate) const SUM: &str = "sum";
const OVERFLOW: char = '!';

/// Tells the shapes of one name apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Fingerprint([u8; 8]);

impl Fingerprint {
    /// In place of a metric's, for usage.
    pub(crate) const LEDGER: Fingerprint = Fingerprint([0; 8]);
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stored {
    /// With the labels in order of name, and then a gauge's `instance`.
    pub(crate) shape: Shape,
    resolution_ms: u64,
    /// A gauge's `expire`. It is not in the fingerprint.
    hold_for_ms: Option<u64>,
}

impl Stored {
    /// As a collected gauge is stored. A host's own gauge also needs [`Stored::of_table`]'s label.
    pub(crate) fn new(mut shape: Shape, resolution: Duration, expire: Option<Duration>) -> Stored {
        shape.labels.sort_unstable();
        shape.native = None;
        if shape.kind == Kind::InFlight {
            shape.kind = Kind::Gauge;
        }
        let hold_for = expire.filter(|_| shape.kind == Kind::Gauge);
        let millis = |length: Duration| u64::try_from(length.as_millis()).unwrap_or(u64::MAX);
        Stored { shape, resolution_ms: millis(resolution), hold_for_ms: hold_for.map(millis) }
    }

    pub(crate) fn of_table(table: &TableInfo, shape: &Shape, tracking: Tracking) -> Stored {
        let mut stored = Stored::new(shape.clone(), tracking.resolution, table.expire);
        if stored.shape.kind == Kind::Gauge {
            stored.shape.labels.push(INSTANCE.into());
        }
        stored
    }

    /// The metrics that the zone's writers flush now.
    pub(crate) fn declared_in(zone: &Zone) -> Vec<Stored> {
        let declared = |table: &TableInfo| {
            let tracking = Tracking::of(table).filter(|tracking| tracking.phase == Phase::On)?;
            let Role::Series(shape) = Role::of(table)? else { return None };
            Some(Stored::of_table(table, &shape, tracking))
        };
        zone.view()
            .tables()
            .unwrap_or_default()
            .iter()
            .filter(|table| !table.retired)
            .filter_map(declared)
            .collect()
    }

    /// `None` for one that some other program made.
    pub(crate) fn announced(announcement: &Announcement) -> Option<Stored> {
        let stored: Stored = serde_json::from_str(&announcement.description).ok()?;
        let has_windows = stored.resolution_ms > 0 || stored.shape.kind == Kind::Event;
        (has_windows && stored.metric() == announcement.metric).then_some(stored)
    }

    pub(crate) fn description(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        let Shape { name, kind, labels, bounds, .. } = &self.shape;
        let text = serde_json::to_vec(&(name, kind, labels, bounds, self.resolution_ms)).unwrap_or_default();
        Fingerprint(xxhash_rust::xxh3::xxh3_64(&text).to_be_bytes())
    }

    /// Its name in the store.
    pub(crate) fn metric(&self) -> String {
        format!("{}:{:016x}", self.shape.name, u64::from_be_bytes(self.fingerprint().0))
    }

    pub(crate) fn resolution(&self) -> Duration {
        Duration::from_millis(self.resolution_ms)
    }

    pub(crate) fn hold_for(&self) -> Option<Duration> {
        self.hold_for_ms.map(Duration::from_millis)
    }

    pub(crate) fn window(&self, time: Millis) -> Millis {
        time.floor(self.resolution())
    }

    /// For each label of this but `instance`, its place among those of `declared`.
    pub(crate) fn places_in(&self, declared: &Shape) -> Vec<usize> {
        let place = |label: &String| declared.labels.iter().position(|own| own == label);
        self.shape.labels.iter().filter_map(place).collect()
    }

    /// The labels of the series with this key. An empty label is the same as none.
    pub(crate) fn labels(&self, key: &str) -> BTreeMap<String, String> {
        let mut labels: BTreeMap<String, String> =
            self.named(key).filter(|(_, value)| !value.is_empty()).collect();
        if key.starts_with(OVERFLOW) {
            labels.insert("overflow".into(), "true".into());
        }
        labels
    }

    /// Each value in `key`, with its name.
    pub(crate) fn named(&self, key: &str) -> impl Iterator<Item = (String, String)> {
        let values: Vec<String> = serde_json::from_str(key.trim_start_matches(OVERFLOW)).unwrap_or_default();
        self.shape.labels.iter().cloned().zip(values)
    }
}

pub(crate) fn series_key<'a>(values: impl Iterator<Item = &'a [u8]>, overflow: bool) -> String {
    let mut key = Vec::with_capacity(64);
    key.extend(overflow.then_some(OVERFLOW as u8));
    key.push(b'[');
    for (index, value) in values.enumerate() {
        key.extend((index > 0).then_some(b','));
        // Writing text to memory cannot fail.
        let _ = serde_json::to_writer(&mut key, &String::from_utf8_lossy(value));
    }
    key.push(b']');
    String::from_utf8(key).unwrap_or_default()
}

/// A cell's key as that of its series, and what a histogram adds to it.
pub(crate) fn split_key(key: &str) -> (&str, &str) {
    key.split_at(key.rfind(']').map_or(key.len(), |last| last + 1))
}
