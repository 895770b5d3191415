//! A metric as the store knows it.
//!
//! The store adds up the metrics of many hosts, in windows of time. Hosts may declare one name in
//! different ways, for example during a rollout. So a metric's name in the store ends with a
//! *fingerprint* of its schema, and only hosts whose declarations have the same fingerprint add to the same
//! series.
//!
//! The JSON of a [`StoreSchema`] and the way that its fingerprint is computed are part of the formats of
//! both the store and the zone.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shmeter_shm::TableInfo;

use super::kind::Kind;
use super::shape::Shape;
use super::tracking::FlushTracking;
use crate::util::millis::Millis;

/// The label that names a gauge's host in the store. Without it, hosts would overwrite each other's values
/// for a series.
pub(crate) const INSTANCE_LABEL: &str = "instance";

/// A hash of a [`StoreSchema`]. It tells apart the schemas that share a name, and it identifies the
/// metric of each change in the journal, the zone's queue for the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Fingerprint([u8; 8]);

impl Fingerprint {
    /// Stands in for a metric's fingerprint in the changes that are for the usage ledger.
    pub(crate) const LEDGER: Fingerprint = Fingerprint([0; 8]);

    pub(crate) const fn from_bytes(bytes: [u8; 8]) -> Fingerprint {
        Fingerprint(bytes)
    }

    pub(crate) fn to_bytes(self) -> [u8; 8] {
        self.0
    }
}

/// What the store needs to know about a flushed metric.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoreSchema {
    /// The metric's name, type, labels and bounds in the store. The labels are sorted by name, so that
    /// the order in which a host declares them does not matter. A gauge that each host reports has
    /// [`INSTANCE_LABEL`] after them.
    pub(crate) shape: Shape,
    /// The length of the metric's windows.
    resolution_ms: u64,
    /// The gauge's `expire`: for how long after a series' last write its value is repeated in the windows
    /// that have no write. It is not part of the fingerprint, so it can change without starting a new metric.
    hold_for_ms: Option<u64>,
}

impl StoreSchema {
    /// Returns the schema of a metric that is declared with `shape`, without adding [`INSTANCE_LABEL`].
    ///
    /// This suits a gauge from `Flush::collect`, which a callback measures once for all hosts. For a
    /// metric in the zone, use [`StoreSchema::for_table`].
    pub(crate) fn new(mut shape: Shape, resolution: Duration, expire: Option<Duration>) -> StoreSchema {
        shape.labels.sort_unstable();
        // The buckets of a Prometheus native histogram are not flushed, and the store treats an in-flight
        // gauge as an ordinary gauge.
        shape.native = None;
        if shape.kind == Kind::InFlight {
            shape.kind = Kind::Gauge;
        }
        let hold_for = if shape.kind == Kind::Gauge { expire } else { None };
        StoreSchema {
            shape,
            resolution_ms: saturating_millis(resolution),
            hold_for_ms: hold_for.map(saturating_millis),
        }
    }

    /// Returns the schema of the metric whose series are the records of `table`, in the zone. `tracking`
    /// says how the table is flushed, and gives the length of the metric's windows.
    pub(crate) fn for_table(table: &TableInfo, shape: &Shape, tracking: FlushTracking) -> StoreSchema {
        let mut schema = StoreSchema::new(shape.clone(), tracking.resolution, table.expire);
        if schema.shape.kind == Kind::Gauge {
            schema.shape.labels.push(INSTANCE_LABEL.to_owned());
        }
        schema
    }

    /// Returns the text that the store keeps as the metric's description.
    pub(crate) fn to_json(&self) -> String {
        // Serializing cannot fail, as there is no map with keys other than strings.
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Hashes the metric's name, kind, labels, bounds and resolution.
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        let Shape { name, kind, labels, bounds, .. } = &self.shape;
        let identity = (name, kind, labels, bounds, self.resolution_ms);
        // As in `to_json`, serializing cannot fail.
        let json_array = serde_json::to_vec(&identity).unwrap_or_default();
        Fingerprint(xxhash_rust::xxh3::xxh3_64(&json_array).to_be_bytes())
    }

    /// Returns the metric's name in the store: its own name, a colon, and its fingerprint in hexadecimal.
    pub(crate) fn store_name(&self) -> String {
        let fingerprint = u64::from_be_bytes(self.fingerprint().0);
        format!("{}:{fingerprint:016x}", self.shape.name)
    }

    /// Returns the length of the metric's windows. It is zero for an event metric that was declared without
    /// `flush`, which has no windows.
    pub(crate) fn resolution(&self) -> Duration {
        Duration::from_millis(self.resolution_ms)
    }

    /// Returns how long a gauge's last value stays valid without a new write, or `None` for no limit.
    pub(crate) fn hold_for(&self) -> Option<Duration> {
        self.hold_for_ms.map(Duration::from_millis)
    }

    /// Returns the start of the window that contains `time`.
    pub(crate) fn window_start(&self, time: Millis) -> Millis {
        time.floor(self.resolution())
    }

    /// Returns, for each of this schema's labels, its index among the labels of `declared`. The flush uses
    /// the indexes to reorder a series' label values for the store. An added [`INSTANCE_LABEL`] is skipped.
    pub(crate) fn label_positions_in(&self, declared: &Shape) -> Vec<usize> {
        let position_of = |label: &String| declared.labels.iter().position(|candidate| candidate == label);
        self.shape.labels.iter().filter_map(position_of).collect()
    }
}

fn saturating_millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
