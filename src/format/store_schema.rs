//! A metric as the store knows it. Its name and description are part of the store's format.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shmeter_shm::TableInfo;

use super::kind::Kind;
use super::shape::Shape;
use super::tracking::FlushTracking;
use crate::util::millis::Millis;

pub(crate) const INSTANCE: &str = "instance";

/// Tells the shapes of one name apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Fingerprint([u8; 8]);

impl Fingerprint {
    /// In place of a metric's, for usage.
    pub(crate) const LEDGER: Fingerprint = Fingerprint([0; 8]);
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoreSchema {
    /// With the labels in order of name, and then a gauge's `instance`.
    pub(crate) shape: Shape,
    resolution_ms: u64,
    /// A gauge's `expire`. It is not in the fingerprint.
    hold_for_ms: Option<u64>,
}

impl StoreSchema {
    /// As a collected gauge is stored. A host's own gauge also needs [`StoreSchema::for_table`]'s label.
    pub(crate) fn new(mut shape: Shape, resolution: Duration, expire: Option<Duration>) -> StoreSchema {
        shape.labels.sort_unstable();
        shape.native = None;
        if shape.kind == Kind::InFlight {
            shape.kind = Kind::Gauge;
        }
        let hold_for = expire.filter(|_| shape.kind == Kind::Gauge);
        let millis = |length: Duration| u64::try_from(length.as_millis()).unwrap_or(u64::MAX);
        StoreSchema { shape, resolution_ms: millis(resolution), hold_for_ms: hold_for.map(millis) }
    }

    pub(crate) fn for_table(table: &TableInfo, shape: &Shape, tracking: FlushTracking) -> StoreSchema {
        let mut stored = StoreSchema::new(shape.clone(), tracking.resolution, table.expire);
        if stored.shape.kind == Kind::Gauge {
            stored.shape.labels.push(INSTANCE.into());
        }
        stored
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        let Shape { name, kind, labels, bounds, .. } = &self.shape;
        let text = serde_json::to_vec(&(name, kind, labels, bounds, self.resolution_ms)).unwrap_or_default();
        Fingerprint(xxhash_rust::xxh3::xxh3_64(&text).to_be_bytes())
    }

    /// Its name in the store.
    pub(crate) fn store_name(&self) -> String {
        format!("{}:{:016x}", self.shape.name, u64::from_be_bytes(self.fingerprint().0))
    }

    pub(crate) fn resolution(&self) -> Duration {
        Duration::from_millis(self.resolution_ms)
    }

    pub(crate) fn hold_for(&self) -> Option<Duration> {
        self.hold_for_ms.map(Duration::from_millis)
    }

    pub(crate) fn window_start(&self, time: Millis) -> Millis {
        time.floor(self.resolution())
    }

    /// For each label of this but `instance`, its place among those of `declared`.
    pub(crate) fn label_positions_in(&self, declared: &Shape) -> Vec<usize> {
        let place = |label: &String| declared.labels.iter().position(|own| own == label);
        self.shape.labels.iter().filter_map(place).collect()
    }
}
