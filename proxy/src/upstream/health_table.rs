//! The table in the zone through which all writer processes share the health of each peer.
//!
//! A *peer* is one IP address and port of one of an upstream's servers. The *zone* is the shared-memory file
//! that holds the metrics. This table is not a metric, so it exists under `builtin off` too, and no scrape
//! shows it. A record's key is the upstream's name and the peer's address, and its value is two words:
//!
//! ```text
//! word 0   the peer's `Health`
//! word 1   when the latest health check began, or 0 if one is due, and in bit 63 whether it is still running
//! ```
//!
//! Each change is one compare-and-swap of one word, so a writer may be killed at any instruction. Whatever a
//! writer has claimed, a trial request or a health check, runs out with time. The words guard no other data,
//! so all orderings are `Relaxed`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use shmeter::shm::{Create, Priority, RecordHandle, Table, TableOptions, Zone};

use super::health::{Health, HostTime};
use crate::net::Address;

/// Writers of two versions share a zone during an upgrade, so a new layout of the words needs a new name.
const TABLE_NAME: &str = "upstream health 1";
const WORDS: usize = 2;
const HEALTH_WORD: usize = 0;
const CHECK_WORD: usize = 1;
const CHECK_IS_RUNNING: u64 = 1 << 63;
const CHECK_IS_DUE: u64 = 0;

/// A record is removed when no writer has used it for this long, as when its server has left the conf.
const EXPIRY: Duration = Duration::from_secs(600);
/// A failed health check outlasts a reload or a restart only if it is more recent than this.
const MAX_INHERITED_CHECK_AGE: Duration = Duration::from_secs(60);

/// The health of all peers. This holds `None` if the zone had no room for the table.
#[derive(Clone, Default)]
pub(super) struct HealthTable(Option<Table>);

impl HealthTable {
    pub(super) fn open(zone: &Zone) -> HealthTable {
        HealthTable(zone.table(TABLE_NAME, WORDS, TableOptions::default().expire(Some(EXPIRY))).ok())
    }

    /// Returns the record of the peer at `address`, creating it if necessary.
    pub(super) fn record(&self, upstream: &str, address: Address) -> HealthRecord {
        let shared = self.0.clone().map(|table| {
            let key = [upstream.to_owned(), address.to_string()];
            SharedRecord { handle: table.keep(&key), table, key }
        });
        let record = HealthRecord { shared, local: Default::default() };
        record.share();
        record
    }

    /// Gives every peer a fresh start, for a conf that has just been loaded. This walks the whole zone.
    ///
    /// Failed requests are forgotten, as in nginx, and every health check becomes due. A peer that has just
    /// failed a check stays out of use until it passes one.
    pub(super) fn reset(&self) {
        let Some(table) = &self.0 else { return };
        let now = HostTime::now();
        table.for_each(|record| {
            let [health, check] = record.value() else { return };
            let checked_at = HostTime::from_word(check.swap(CHECK_IS_DUE, Relaxed));
            let is_check_recent = checked_at.distance_to(now) < MAX_INHERITED_CHECK_AGE;
            update_health(health, |health| {
                Some(if is_check_recent { health.without_failures() } else { Health::default() })
            });
        });
    }
}

/// One peer's record.
pub(super) struct HealthRecord {
    shared: Option<SharedRecord>,
    /// This process's copy of the words. The health is as this process last saw it. While the zone has no
    /// room for the record, this copy takes the record's place, so the process tracks the peer by itself.
    local: [AtomicU64; WORDS],
}

struct SharedRecord {
    table: Table,
    key: [String; 2],
    handle: RecordHandle,
}

/// The right to run one health check of one peer.
pub(super) struct CheckClaim(HostTime);

impl HealthRecord {
    /// Creates the record in the zone unless it is there already, and returns whether it now is.
    pub(super) fn share(&self) -> bool {
        let Some(SharedRecord { table, key, .. }) = &self.shared else { return false };
        let initial = self.local.each_ref().map(|word| word.load(Relaxed));
        // The record may use the reserve that is left when users' metrics have filled the zone.
        let create = Create::default().initial(&initial).priority(Priority::Essential);
        table.upsert(key, create, |_, _| ()).is_ok()
    }

    /// Returns whether the peer had nothing against it when this process last looked. This does not read the
    /// zone.
    #[inline]
    pub(super) fn was_healthy(&self) -> bool {
        self.local[HEALTH_WORD].load(Relaxed) == 0
    }

    /// Returns the peer's present health.
    #[inline]
    pub(super) fn read(&self) -> Health {
        self.with_health_word(|word| Health::from_word(word.load(Relaxed)))
    }

    /// Applies `change`, and returns the health that it replaced. If `change` returns `None`, so does this,
    /// and the health stays as it is. `change` is called again if another writer gets in first.
    pub(super) fn update(&self, change: impl Fn(Health) -> Option<Health>) -> Option<Health> {
        self.with_health_word(|word| update_health(word, &change))
    }

    /// Claims the peer's next health check, if `interval` has passed since the last one began. A check that
    /// has been running for `lease` is taken over, because its writer must have been killed or stopped.
    pub(super) fn claim_check(
        &self,
        interval: Duration,
        lease: Duration,
        now: HostTime,
    ) -> Option<CheckClaim> {
        let claim = |word: u64| {
            let wait = if word & CHECK_IS_RUNNING == 0 { interval } else { lease };
            let is_due = word == CHECK_IS_DUE || HostTime::from_word(word).distance_to(now) >= wait;
            is_due.then_some(now.to_word() | CHECK_IS_RUNNING)
        };
        let is_claimed =
            self.with_word(CHECK_WORD, |word| word.fetch_update(Relaxed, Relaxed, claim).is_ok());
        is_claimed.then_some(CheckClaim(now))
    }

    /// Ends a health check. Returns false if the claim has been lost, so that the check's result is out of
    /// date.
    pub(super) fn finish_check(&self, claim: CheckClaim) -> bool {
        let ended = claim.0.to_word();
        let running = ended | CHECK_IS_RUNNING;
        self.with_word(CHECK_WORD, |word| word.compare_exchange(running, ended, Relaxed, Relaxed).is_ok())
    }

    /// Like `with_word`, for the health. This also brings the local copy up to date.
    #[inline]
    fn with_health_word<R>(&self, access: impl Fn(&AtomicU64) -> R) -> R {
        let local = &self.local[HEALTH_WORD];
        self.with_word(HEALTH_WORD, |word| {
            let result = access(word);
            let latest = word.load(Relaxed);
            // Storing only a change keeps the threads from taking the cache line from each other.
            if latest != local.load(Relaxed) {
                local.store(latest, Relaxed);
            }
            result
        })
    }

    /// Calls `access` once, with a word of the record in the zone, or else with the local copy of that word.
    #[inline]
    fn with_word<R>(&self, index: usize, access: impl Fn(&AtomicU64) -> R) -> R {
        if let Some(shared) = &self.shared
            && let Some(Some(result)) = shared.handle.update(|words| words.get(index).map(&access))
        {
            return result;
        }
        access(&self.local[index])
    }
}

fn update_health(word: &AtomicU64, change: impl Fn(Health) -> Option<Health>) -> Option<Health> {
    let change_word = |word| change(Health::from_word(word)).map(Health::to_word);
    word.fetch_update(Relaxed, Relaxed, change_word).ok().map(Health::from_word)
}

#[cfg(test)]
mod tests {
    use super::super::conf::PeerPolicy;
    use super::*;

    const INTERVAL: Duration = Duration::from_secs(100);
    const LEASE: Duration = Duration::from_secs(6);

    /// Opens a new zone, whose file is already unlinked.
    fn zone() -> Zone {
        let folder = tempfile::tempdir().unwrap();
        Zone::open(folder.path().join("test.zone"), 1 << 20).unwrap()
    }

    fn record(zone: &Zone, upstream: &str) -> HealthRecord {
        HealthTable::open(zone).record(upstream, Address::Ip(([127, 0, 0, 1], 1).into()))
    }

    fn fail(record: &HealthRecord) {
        record.update(|health| Some(health.after_failure(&PeerPolicy::default(), HostTime::now())));
    }

    fn second(seconds: u64) -> HostTime {
        HostTime::from_word(seconds * 1000)
    }

    #[test]
    fn writers_share_the_health_of_a_peer_within_one_upstream() {
        let zone = zone();
        let [first, second, other] = ["app", "app", "other"].map(|upstream| record(&zone, upstream));
        fail(&first);
        assert_ne!(second.read(), Health::default());
        assert!(!second.was_healthy());
        assert_eq!(other.read(), Health::default());
    }

    #[test]
    fn in_a_full_zone_a_writer_tracks_a_peer_by_itself_until_there_is_room() {
        let zone = zone();
        let table = HealthTable::open(&zone);
        let filler = zone.table("filler", 0, TableOptions::default()).unwrap();
        let create = Create::default().priority(Priority::Essential);
        let mut key = 0_u64;
        while filler.upsert(&[key.to_string()], create, |_, _| ()).is_ok() {
            key += 1;
        }

        let unshared = table.record("app", Address::Ip(([127, 0, 0, 1], 1).into()));
        assert!(!unshared.share());
        fail(&unshared);
        assert_ne!(unshared.read(), Health::default());

        filler.delete_where(|_| true);
        zone.reclaimer().unwrap().unwrap().pass(Duration::from_secs(60), |_| {});
        assert!(unshared.share());
        assert_ne!(record(&zone, "app").read(), Health::default());
    }

    #[test]
    fn one_writer_runs_each_check() {
        let zone = zone();
        let [first, other] = ["app", "app"].map(|upstream| record(&zone, upstream));
        let claim = first.claim_check(INTERVAL, LEASE, second(1)).unwrap();
        assert!(other.claim_check(INTERVAL, LEASE, second(2)).is_none());
        assert!(first.finish_check(claim));
        assert!(other.claim_check(INTERVAL, LEASE, second(100)).is_none());
        assert!(other.claim_check(INTERVAL, LEASE, second(101)).is_some());
    }

    #[test]
    fn a_check_whose_writer_has_stopped_is_taken_over_and_its_result_is_dropped() {
        let zone = zone();
        let [stopped, other] = ["app", "app"].map(|upstream| record(&zone, upstream));
        let lost = stopped.claim_check(INTERVAL, LEASE, second(1)).unwrap();
        let taken_over = other.claim_check(INTERVAL, LEASE, second(7)).unwrap();
        assert!(!stopped.finish_check(lost));
        assert!(other.finish_check(taken_over));
    }

    #[test]
    fn a_reset_forgets_failed_requests_but_not_a_check_that_has_just_failed() {
        let zone = zone();
        let [passive, checked] = ["passive", "checked"].map(|upstream| record(&zone, upstream));
        fail(&passive);
        checked.finish_check(checked.claim_check(INTERVAL, LEASE, HostTime::now()).unwrap());
        checked.update(|health| Some(health.after_check(false)));

        HealthTable::open(&zone).reset();
        assert_eq!(passive.read(), Health::default());
        assert!(checked.read().fails_check);
        assert!(checked.claim_check(INTERVAL, LEASE, HostTime::now()).is_some());
    }
}
