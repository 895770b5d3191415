//! Keeping this host's metrics on the store's list of metrics.
//!
//! An *announcement* is an entry in that list: a metric's name and schema. Each host has a *shipper*, the
//! thread that moves finished windows from the store to the sink. Shippers work from the list, so any host
//! can ship a metric, even one that it does not declare. A metric is therefore announced before its first
//! change is sent.
//!
//! Shippers remove a metric from the list if it is empty and has not been announced for the time in the
//! flush's `recover_after` setting. To keep its metrics listed, each host *renews* its announcements, by
//! making them again from time to time.
//!
//! Changes wait for the store in the *journal*, a queue in the zone. A change names its metric only by a
//! *fingerprint*, a hash of the schema. The whole schema, which an announcement needs, comes from a
//! *description* that the flush has saved in the zone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::context::FlushContext;
use super::schemas;
use super::writes::StoreMetric;
use crate::format::store_schema::{Fingerprint, StoreSchema};
use crate::format::table_kind::TableKind;
use crate::store::{Result, Store};

const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(60);

/// Resolves the fingerprints by which the journal names metrics, and announces those metrics.
pub(super) struct Announcer {
    context: Arc<FlushContext>,
    /// The metrics whose descriptions have been read from the zone since the last renewal.
    known: FxHashMap<Fingerprint, KnownMetric>,
    renewed_at: Option<Instant>,
}

struct KnownMetric {
    metric: StoreMetric,
    /// Whether the metric has been announced, ahead of sending its changes, since the last renewal.
    is_announced: bool,
}

impl Announcer {
    pub(super) fn new(context: Arc<FlushContext>) -> Announcer {
        Announcer { context, known: FxHashMap::default(), renewed_at: None }
    }

    /// Returns the time between renewals, which is meant to be well within `recover_after`, the time after
    /// which shippers remove an empty metric from the list.
    pub(super) fn renewal_interval(&self) -> Duration {
        (self.context.settings.recover_after / 5).clamp(MIN_RENEWAL_INTERVAL, MAX_RENEWAL_INTERVAL)
    }

    /// Forgets what has been announced. This is for an outage, from which the store may come back empty.
    pub(super) fn reset(&mut self) {
        self.renewed_at = None;
        self.known = FxHashMap::default();
    }

    /// Announces all of this host's metrics, unless that was done recently.
    pub(super) fn renew_if_due(&mut self, store: &dyn Store) -> Result<()> {
        if self.renewed_at.is_some_and(|at| at.elapsed() < self.renewal_interval()) {
            return Ok(());
        }
        self.renewed_at = Some(Instant::now());

        let mut to_announce = schemas::declared_in(self.context.metrics.zone());
        let declared_names: Vec<String> = to_announce.iter().map(StoreSchema::store_name).collect();
        // A metric that was sent since the last renewal is announced once more even if it is no longer
        // declared, so that its last announcement comes after its last change.
        let recently_sent =
            self.known.drain().filter(|(_, known)| known.is_announced).map(|(_, known)| known.metric.schema);
        // Collected gauges get their values from a callback, so they are not declared in the zone.
        for schema in recently_sent.chain(self.context.collected_gauges.iter().cloned()) {
            if !declared_names.contains(&schema.store_name()) {
                to_announce.push(schema);
            }
        }

        for schema in &to_announce {
            store.announce(&schema.store_name(), &schema.to_json())?;
        }
        notify_shipper(&self.context);
        Ok(())
    }

    /// Announces a metric whose changes are about to be sent, unless that has been done since the last
    /// renewal.
    pub(super) fn announce(&mut self, store: &dyn Store, fingerprint: Fingerprint) -> Result<()> {
        if !self.known.contains_key(&fingerprint) {
            self.read_descriptions();
        }
        let Some(known) = self.known.get_mut(&fingerprint) else {
            log::error!("the journal has changes to a metric that the zone has lost; so are they");
            return Ok(());
        };
        if !known.is_announced {
            store.announce(&known.metric.store_name, &known.metric.schema.to_json())?;
            known.is_announced = true;
            notify_shipper(&self.context);
        }
        Ok(())
    }

    /// Returns a metric that has been passed to [`Announcer::announce`], unless the zone has lost its
    /// description.
    pub(super) fn metric(&self, fingerprint: Fingerprint) -> Option<&StoreMetric> {
        self.known.get(&fingerprint).map(|known| &known.metric)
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
            let is_announced = self.known.get(&fingerprint).is_some_and(|known| known.is_announced);
            if !is_announced {
                let metric = StoreMetric::new(description.schema);
                self.known.insert(fingerprint, KnownMetric { metric, is_announced: false });
            }
        }
    }
}

/// Tells this process's shipper that its copy of the store's list is out of date.
fn notify_shipper(context: &FlushContext) {
    context.sender_status.record_announcement();
    context.lifecycle.wake_all();
}
