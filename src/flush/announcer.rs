//! Deciding which of this host's metrics to put on the store's list of metrics, and when.
//!
//! An *announcement* is an entry in that list: a metric's name and schema. Each host has a *shipper*, the
//! thread that moves finished windows from the store to the sink. Shippers work from the list, so any host
//! can ship a metric, even one that it does not declare. A metric is therefore announced when its changes are
//! sent. The changes do not wait for that, because in a Redis Cluster the list may be on a node that is down.
//!
//! Shippers remove a metric from the list if it is empty and has not been announced for the time in the
//! flush's `recover_after` setting. To keep its metrics listed, each host *renews* its announcements, by
//! making them again from time to time.
//!
//! Changes wait for the store in the *journal*, which is in the zone. A change names its metric only by a
//! *fingerprint*, a hash of the schema. The whole schema, which an announcement needs, comes from a
//! *description* that the flush has saved in the zone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::context::FlushContext;
use super::writes::StoreMetric;
use crate::format::store_schema::{Fingerprint, StoreSchema};
use crate::format::table_kind::TableKind;

const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(60);

/// Resolves the fingerprints by which the journal names metrics, and lists the announcements that are due.
pub(super) struct Announcer {
    context: Arc<FlushContext>,
    /// The metrics whose descriptions have been read from the zone since the last renewal.
    known: FxHashMap<Fingerprint, KnownMetric>,
    /// The announcements that are due, and are not being made.
    due: FxHashMap<Fingerprint, StoreSchema>,
    renewed_at: Option<Instant>,
}

struct KnownMetric {
    metric: Arc<StoreMetric>,
    /// Whether the metric has had changes to send since the last renewal.
    is_in_use: bool,
}

impl Announcer {
    pub(super) fn new(context: Arc<FlushContext>) -> Announcer {
        Announcer { context, known: FxHashMap::default(), due: FxHashMap::default(), renewed_at: None }
    }

    /// Returns the time between renewals, which is meant to be well within `recover_after`, the time after
    /// which shippers remove an empty metric from the list.
    pub(super) fn renewal_interval(&self) -> Duration {
        (self.context.settings.recover_after / 5).clamp(MIN_RENEWAL_INTERVAL, MAX_RENEWAL_INTERVAL)
    }

    /// Makes every metric due that has a description. The previous reader may have sent a metric's last changes
    /// and then stopped before it could announce the metric.
    pub(super) fn take_over(&mut self) {
        self.read_descriptions();
        for (&fingerprint, known) in &self.known {
            self.due.insert(fingerprint, known.metric.schema.clone());
        }
    }

    /// Makes all of this host's metrics due, unless that was done recently.
    pub(super) fn renew_if_due(&mut self) {
        if self.renewed_at.is_none_or(|at| at.elapsed() >= self.renewal_interval()) {
            self.renew();
        }
    }

    /// Makes all of this host's metrics due.
    pub(super) fn renew(&mut self) {
        self.renewed_at = Some(Instant::now());
        // A metric that was sent since the last renewal is announced once more even if it is no longer
        // declared, so that its last announcement comes after its last change.
        for (fingerprint, known) in self.known.drain() {
            if known.is_in_use {
                self.due.insert(fingerprint, known.metric.schema.clone());
            }
        }
        for schema in self.context.local_schemas() {
            self.due.insert(schema.fingerprint(), schema);
        }
    }

    /// Returns a metric that has changes to send, or `None` if the zone has lost its description. The first
    /// call for a metric after each renewal makes the metric due.
    pub(super) fn use_metric(&mut self, fingerprint: Fingerprint) -> Option<Arc<StoreMetric>> {
        if !self.known.contains_key(&fingerprint) {
            self.read_descriptions();
        }
        let known = self.known.get_mut(&fingerprint)?;
        if !known.is_in_use {
            known.is_in_use = true;
            self.due.insert(fingerprint, known.metric.schema.clone());
            self.context.sender_status.set_has_announced_all(false);
        }
        Some(known.metric.clone())
    }

    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Returns the announcements that are due, for the caller to make.
    pub(super) fn take_due(&mut self) -> Vec<StoreSchema> {
        self.due.drain().map(|(_, schema)| schema).collect()
    }

    /// Makes announcements due again that could not be made.
    pub(super) fn put_back(&mut self, schemas: Vec<StoreSchema>) {
        for schema in schemas {
            self.due.entry(schema.fingerprint()).or_insert(schema);
        }
    }

    /// Reads the [descriptions](super::descriptions) that the flush has saved in the zone.
    fn read_descriptions(&mut self) {
        // Listing tables can fail only in a zone that was opened read-only, and this one was not.
        let tables = self.context.metrics.zone().view().tables().unwrap_or_default();
        // Each description is a table of the zone. The fingerprint leaves out a gauge's expiry, so a reload
        // that changes only the expiry gives two descriptions with one fingerprint. The tables come oldest
        // first, so the newest description wins.
        for description in tables.iter().filter_map(TableKind::description_of) {
            let fingerprint = description.schema.fingerprint();
            let is_in_use = self.known.get(&fingerprint).is_some_and(|known| known.is_in_use);
            if !is_in_use {
                let metric = Arc::new(StoreMetric::new(description.schema));
                self.known.insert(fingerprint, KnownMetric { metric, is_in_use: false });
            }
        }
    }
}
