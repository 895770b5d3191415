//! The shipper's copy of the store's list of metrics, with the time at which each is next due to ship.
//!
//! The *shipper* is the thread that moves rows from the store to the sink. Each host *announces* the metrics
//! that it flushes, by adding them to the store's list, and renews those announcements while it runs. The
//! shipper works from that list and not from its own zone, so it also ships the metrics of other hosts, and
//! of hosts that are gone.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::flush::schemas;
use crate::format::store_schema::StoreSchema;
use crate::store::{Announcement, Result, Store};

/// A metric on the store's list.
pub(super) struct ListedMetric {
    pub(super) schema: StoreSchema,
    pub(super) announcement: Announcement,
    /// When this announcement of the metric was first seen. A renewal counts as a new announcement. The
    /// announcement has a time too, but that comes from a clock which can jump.
    first_seen: Instant,
    /// When the list was last read, which is the latest time at which the announcement is known not to have
    /// been renewed.
    last_seen: Instant,
    next_attempt: Timer,
}

impl ListedMetric {
    /// Returns for how long the announcement is known to have gone without a renewal by any host. After long
    /// enough, the shipper treats the metric as abandoned.
    pub(super) fn unannounced_for(&self) -> Duration {
        self.last_seen.saturating_duration_since(self.first_seen)
    }

    pub(super) fn time_until_due(&self) -> Duration {
        self.next_attempt.delay.saturating_sub(self.next_attempt.start.elapsed())
    }

    /// Makes the metric due again `delay` after `start`.
    pub(super) fn schedule(&mut self, start: Instant, delay: Duration) {
        self.next_attempt = Timer { start, delay };
    }
}

/// A moment in the future. The two parts are not added up, since a configured delay could overflow an
/// `Instant`.
#[derive(Clone, Copy)]
struct Timer {
    start: Instant,
    delay: Duration,
}

/// The metrics that the store listed when it was last asked.
#[derive(Default)]
pub(super) struct Listing {
    /// The metrics, by their names in the store.
    pub(super) metrics: FxHashMap<String, ListedMetric>,
    last_read: Option<LastRead>,
}

struct LastRead {
    at: Instant,
    /// How many announcements this host had made by then.
    announcement_count: u64,
}

impl Listing {
    pub(super) fn has_been_read(&self) -> bool {
        self.last_read.is_some()
    }

    /// Whether the list is older than `max_age`, or this host has made an announcement since it was read.
    /// `announcement_count` is how many announcements this host has made so far.
    pub(super) fn is_stale(&self, announcement_count: u64, max_age: Duration) -> bool {
        let Some(last) = &self.last_read else { return true };
        last.announcement_count != announcement_count || last.at.elapsed() >= max_age
    }

    /// Reads the list again. A metric that is new to it is due at once, and the others keep their schedule.
    pub(super) fn refresh(&mut self, store: &dyn Store, announcement_count: u64) -> Result<()> {
        let announcements = store.announcements()?;
        let now = Instant::now();
        let mut previous = std::mem::take(&mut self.metrics);
        for announcement in announcements {
            // Another program may share the store. Its announcements have no valid schema, and are skipped.
            let Some(schema) = schemas::from_announcement(&announcement) else { continue };
            let mut metric = ListedMetric {
                schema,
                announcement,
                first_seen: now,
                last_seen: now,
                next_attempt: Timer { start: now, delay: Duration::ZERO },
            };
            if let Some(known) = previous.remove(&metric.announcement.metric) {
                metric.next_attempt = known.next_attempt;
                if known.announcement == metric.announcement {
                    metric.first_seen = known.first_seen;
                }
            }
            self.metrics.insert(metric.announcement.metric.clone(), metric);
        }
        self.last_read = Some(LastRead { at: now, announcement_count });
        Ok(())
    }

    /// Treats every announcement as new. Call this while the store is down. No host can renew an announcement
    /// then, so the length of the outage is no sign that a metric has been abandoned.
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
    use crate::store::MemoryStore;

    #[test]
    fn a_refresh_keeps_each_schedule_and_skips_the_announcements_of_other_programs() {
        let store = MemoryStore::new();
        let counter = schema(Kind::Counter, &[]);
        let name = counter.store_name();
        store.announce(&name, &counter.to_json()).unwrap();
        store.announce("foreign", "not a schema").unwrap();
        store.announce("misnamed", &counter.to_json()).unwrap();

        let mut listing = Listing::default();
        listing.refresh(&store, 0).unwrap();
        assert!(listing.metrics.keys().eq([&name]));
        assert_eq!(listing.metrics[&name].time_until_due(), Duration::ZERO);

        listing.metrics.get_mut(&name).unwrap().schedule(Instant::now(), 60 * MINUTE);
        listing.refresh(&store, 0).unwrap();
        assert!(listing.metrics[&name].time_until_due() > MINUTE);
    }
}
