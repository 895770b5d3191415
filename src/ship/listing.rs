//! The metrics that the shipper ships, with the time at which each is next due.
//!
//! The *shipper* is the thread that moves rows from the store to the sink. Each host *announces* the metrics
//! that it flushes, by adding them to a list in the store, and renews those announcements while it runs. The
//! shipper works from a copy of that list, so it also ships the metrics of other hosts, and of hosts that are
//! gone. It adds this host's own metrics, which then ship even while the store's list cannot be read.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::flush::schemas;
use crate::format::store_schema::{Fingerprint, StoreSchema};
use crate::store::Announcement;

/// A metric that is on the store's list, or that this host flushes.
pub(super) struct ListedMetric {
    pub(super) schema: StoreSchema,
    /// `None` if the metric was not on the store's list when that was last read.
    pub(super) announcement: Option<Announcement>,
    /// When this announcement of the metric was first seen. A renewal counts as a new announcement. The
    /// announcement has a time too, but that comes from a clock which can jump.
    first_seen: Instant,
    /// When the list was last read, which is the latest time at which the announcement is known not to have
    /// been renewed.
    last_seen: Instant,
    next_attempt: Timer,
    /// Why the latest attempt to ship the metric failed, if it did.
    pub(super) error: Option<String>,
    /// Whether the latest attempt could not reach the metric's part of the store.
    pub(super) was_unreachable: bool,
    /// When this host last took rows of the metric out of the store.
    pub(super) removed_rows_at: Option<Instant>,
}

impl ListedMetric {
    /// Returns a metric that is due at once.
    fn new(schema: StoreSchema) -> ListedMetric {
        let now = Instant::now();
        ListedMetric {
            schema,
            announcement: None,
            first_seen: now,
            last_seen: now,
            next_attempt: Timer::new(Duration::ZERO),
            error: None,
            was_unreachable: false,
            removed_rows_at: None,
        }
    }

    /// Returns for how long the announcement is known to have gone without a renewal by any host. After long
    /// enough, the shipper treats the metric as abandoned.
    pub(super) fn unannounced_for(&self) -> Duration {
        self.last_seen.saturating_duration_since(self.first_seen)
    }

    /// Forgets that the metric could not be reached. Call this once the *sender*, the thread that flushes, has
    /// noticed the outage. The sender then reports the outage, and makes the pause in shipping after it.
    pub(super) fn leave_outage_to_sender(&mut self) {
        if self.was_unreachable {
            self.was_unreachable = false;
            self.error = None;
        }
    }

    pub(super) fn next_attempt(&self) -> Timer {
        self.next_attempt
    }

    pub(super) fn schedule(&mut self, next_attempt: Timer) {
        self.next_attempt = next_attempt;
    }
}

/// A moment at which something is due. The two parts are not added up, since a configured delay could overflow
/// an `Instant`.
#[derive(Clone, Copy)]
pub(super) struct Timer {
    pub(super) start: Instant,
    pub(super) delay: Duration,
}

impl Timer {
    /// Returns a timer that is due `delay` from now.
    pub(super) fn new(delay: Duration) -> Timer {
        Timer { start: Instant::now(), delay }
    }

    pub(super) fn remaining(self) -> Duration {
        self.delay.saturating_sub(self.start.elapsed())
    }

    /// Returns for how long the timer has been due, or `None` if it is not due yet.
    pub(super) fn overdue(self) -> Option<Duration> {
        self.start.elapsed().checked_sub(self.delay)
    }
}

/// The metrics to ship.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) metrics: FxHashMap<Fingerprint, ListedMetric>,
    /// The metrics that this host flushes.
    local: Vec<Fingerprint>,
}

impl Listing {
    /// Sets the metrics that this host flushes. One that is new to the listing is due at once.
    pub(super) fn set_local(&mut self, schemas: Vec<StoreSchema>) {
        self.local.clear();
        for schema in schemas {
            let fingerprint = schema.fingerprint();
            self.local.push(fingerprint);
            self.metrics.entry(fingerprint).or_insert_with(|| ListedMetric::new(schema));
        }
    }

    /// Takes in a new copy of the store's list. A metric that is new is due at once, and the others keep their
    /// schedule. Returns whether the list has lost a metric that this host flushes.
    pub(super) fn set_announcements(&mut self, announcements: Vec<Announcement>) -> bool {
        let now = Instant::now();
        let mut previous = std::mem::take(&mut self.metrics);
        for announcement in announcements {
            // Another program may share the store. Its announcements have no valid schema, and are skipped.
            let Some(schema) = schemas::from_announcement(&announcement) else { continue };
            let fingerprint = schema.fingerprint();
            let mut metric =
                previous.remove(&fingerprint).unwrap_or_else(|| ListedMetric::new(schema.clone()));
            if metric.announcement.as_ref() != Some(&announcement) {
                metric.first_seen = now;
            }
            metric.last_seen = now;
            metric.schema = schema;
            metric.announcement = Some(announcement);
            self.metrics.insert(fingerprint, metric);
        }

        let mut has_lost_local_metric = false;
        for fingerprint in &self.local {
            if let Some(mut unlisted) = previous.remove(fingerprint) {
                has_lost_local_metric |= unlisted.announcement.take().is_some();
                self.metrics.insert(*fingerprint, unlisted);
            }
        }
        has_lost_local_metric
    }

    /// Treats every announcement as new. Call this while the store's list cannot be reached. No host can renew
    /// an announcement then, so the length of the outage is no sign that a metric has been abandoned.
    pub(super) fn reset_ages(&mut self) {
        let now = Instant::now();
        for metric in self.metrics.values_mut() {
            metric.first_seen = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;
    use crate::flush::testing::{MINUTE, schema};
    use crate::store::{MemoryStore, Store};

    #[test]
    fn a_new_list_keeps_each_schedule_and_skips_the_announcements_of_other_programs() {
        let store = MemoryStore::new();
        let counter = schema(Kind::Counter, &[]);
        let fingerprint = counter.fingerprint();
        store.announce(&counter.store_name(), &counter.to_json()).unwrap();
        store.announce("foreign", "not a schema").unwrap();
        store.announce("misnamed", &counter.to_json()).unwrap();

        let mut listing = Listing::default();
        listing.set_announcements(store.announcements().unwrap());
        assert!(listing.metrics.keys().eq([&fingerprint]));
        assert_eq!(listing.metrics[&fingerprint].next_attempt().remaining(), Duration::ZERO);

        listing.metrics.get_mut(&fingerprint).unwrap().schedule(Timer::new(60 * MINUTE));
        listing.set_announcements(store.announcements().unwrap());
        assert!(listing.metrics[&fingerprint].next_attempt().remaining() > MINUTE);
    }

    #[test]
    fn a_metric_of_this_host_stays_when_the_list_loses_it() {
        let store = MemoryStore::new();
        let local = schema(Kind::Counter, &[]);
        for metric in [&local, &schema(Kind::Gauge, &[])] {
            store.announce(&metric.store_name(), &metric.to_json()).unwrap();
        }
        let mut listing = Listing::default();
        listing.set_local(vec![local.clone()]);
        assert!(!listing.set_announcements(store.announcements().unwrap()));

        assert!(listing.set_announcements(Vec::new()));
        assert!(listing.metrics.keys().eq([&local.fingerprint()]));
        assert!(!listing.set_announcements(Vec::new()), "a loss is reported once");
    }
}
