//! [`MemoryStore`] and its implementation of the [`Store`] trait, whose documentation specifies each method.
//!
//! All the contents are behind one mutex, which makes every call atomic.
//!
//! The methods use these terms:
//!
//! - A *cell* is what one series holds in one window.
//! - A *level* is a gauge's value.
//! - A *claim* hides windows or records (events) while a host ships them. It is *settled* by an *ack*, which
//!   deletes them, or by a *release*, which puts them back. A `Ticket` identifies the claim to those calls.
//! - A *turn* is the right to ship a metric now. A granted turn has the type `Lease`.
//! - An *announcement* is a metric's entry in the store's list of metrics to ship.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::draft::{Draft, apply_group};
use super::ledger_data::LedgerData;
use super::metric::{MetricState, to_rows};
use super::records::QueuedRecord;
use super::{cells, claims, levels};
use crate::error::store::{Refusal, Ticket};
use crate::store::batch::{Refusals, apply_in_parts};
use crate::store::data::{LevelSeries, Levels, Record, Row, exact_sum};
use crate::store::interface::{Capabilities, MAX_LISTED_WINDOWS, Store};
use crate::store::ledger::Ledger;
use crate::store::operation::{Operation, check_time, check_window};
use crate::store::result::Result;
use crate::store::shipping::{Announcement, Claim, ClaimRange, Lease, Recovery, Stamp, TurnAnswer};
use crate::store::writes::{Append, BatchId, Increment, LevelWrite, Observation, Receipt};
use crate::util::clock::Clock;
use crate::util::millis::{Millis, duration_to_millis};

/// How many records a search looks at before it lets other calls have the store.
const RECORDS_PER_PAGE: usize = 250;

/// A [`Store`] in this process's memory. It is neither durable nor shared with other processes.
///
/// A clone is another handle on the same contents.
#[derive(Clone, Default)]
pub struct MemoryStore {
    pub(super) contents: Arc<Mutex<Contents>>,
    clock: Clock,
}

/// Everything that a [`MemoryStore`] holds.
///
/// [`MemoryStore::save`] encodes this with postcard, which stores no field names. So the order of the
/// fields, here and in every nested type, is part of the saved format. That format passes from one version to
/// the next in an upgrade, so a change to it must go on loading the old form.
#[derive(Serialize, Deserialize)]
pub(super) struct Contents {
    /// Distinguishes these contents from those of every other memory store, on any host and in any run.
    /// It is part of the store's identity, and the ledger's epoch is derived from it. That epoch is the id
    /// by which a client of the ledger notices that the ledger's history may have been lost.
    pub(super) epoch: Uuid,
    metrics: HashMap<String, MetricState>,
    /// The latest announcement of each metric, by the metric's name.
    announcements: BTreeMap<String, Announcement>,
    pub(super) ledger: LedgerData,
}

impl Default for Contents {
    fn default() -> Contents {
        Contents {
            epoch: Uuid::now_v7(),
            metrics: HashMap::new(),
            announcements: BTreeMap::new(),
            ledger: LedgerData::default(),
        }
    }
}

impl MemoryStore {
    /// Creates an empty store that uses the system's clock.
    pub fn new() -> MemoryStore {
        MemoryStore::default()
    }

    /// Creates an empty store that reads the time from `clock`.
    pub fn with_clock(clock: Clock) -> MemoryStore {
        MemoryStore { clock, ..MemoryStore::default() }
    }

    /// Returns when the contents were first created, perhaps in a process that has since handed them over.
    pub(crate) fn created_at(&self) -> Option<Millis> {
        // A UUID of version 7 starts with the time of its creation.
        let (seconds, nanoseconds) = self.contents.lock().epoch.get_timestamp()?.to_unix();
        i64::try_from(Duration::new(seconds, nanoseconds).as_millis()).ok().map(Millis)
    }

    /// Writes the contents to `out`, for another process to [`load`](Self::load).
    ///
    /// Every claim is released first, because the other process would have no ticket with which to settle it.
    pub(crate) fn save(&self, out: impl Write) -> io::Result<()> {
        let mut contents = self.contents.lock();
        for (metric, state) in &mut contents.metrics {
            let claim_ids: Vec<Uuid> = state.claims.keys().copied().collect();
            for id in claim_ids {
                claims::release(state, &Ticket { metric: metric.clone(), id }).map_err(io::Error::other)?;
            }
        }
        let out = postcard::to_io(&*contents, out).map_err(io::Error::other)?;
        let mut out = postcard::to_io(&contents.ledger.months, out).map_err(io::Error::other)?;
        out.flush()
    }

    /// Replaces the contents with what [`save`](Self::save) wrote.
    pub(crate) fn load(&self, saved: &[u8]) -> io::Result<()> {
        let (mut contents, months): (Contents, _) =
            postcard::take_from_bytes(saved).map_err(io::Error::other)?;
        // The first release saves no months.
        if months.is_empty() {
            contents.ledger.build_months();
        } else {
            contents.ledger.months = postcard::from_bytes(months).map_err(io::Error::other)?;
        }
        *self.contents.lock() = contents;
        Ok(())
    }

    /// Stores a cell directly, even in an old window that no longer takes writes because it may have been
    /// shipped. The tests in [`contract`](crate::store::contract) use this to set up rare states.
    #[cfg(feature = "contract")]
    pub fn plant(&self, metric: &str, row: &Row) {
        self.update_metric(metric, |state| {
            state.windows.entry(row.window).or_default().insert(row.key.clone(), row.cell);
        });
    }

    /// Calls `read` on a metric's state. An unknown metric reads as empty, and is not created.
    fn read_metric<R>(&self, metric: &str, read: impl FnOnce(&MetricState) -> R) -> R {
        match self.contents.lock().metrics.get(metric) {
            Some(state) => read(state),
            None => read(&MetricState::default()),
        }
    }

    /// Calls `update` on a metric's state, which is created if the metric is unknown.
    fn update_metric<R>(&self, metric: &str, update: impl FnOnce(&mut MetricState) -> R) -> R {
        let mut contents = self.contents.lock();
        update(contents.metrics.entry(metric.into()).or_default())
    }

    /// Applies a batch of writes, calling `apply` for each operation. A batch that is sent again under the
    /// same `id` takes effect only once.
    ///
    /// A long batch is applied in numbered parts, and a part has one group of operations for each metric. The
    /// Redis store splits a batch in the same way, so that a refusal leaves out the same operations in both.
    /// A `Refusal` is the reason why the store would not apply an operation.
    fn write_batch<T: Operation>(
        &self,
        batch: &[T],
        id: Option<BatchId>,
        apply: impl Fn(&mut Draft<'_>, &T) -> Result<(), Refusal>,
    ) -> Result<Receipt> {
        let mut contents = self.contents.lock();
        apply_in_parts(batch, id, |part_number, groups| {
            let mut refusals = Refusals::new();
            for group in groups {
                let state = contents.metrics.entry(group.metric.into()).or_default();
                refusals.extend(apply_group(state, &group.operations, id, part_number, &apply));
            }
            Ok(refusals)
        })
    }
}

impl Store for MemoryStore {
    fn capabilities(&self) -> Capabilities {
        Capabilities { durable: false, shared: false, atomic_merge: true }
    }

    fn handle(&self) -> Box<dyn Store> {
        Box::new(self.clone())
    }

    /// Includes a UUID that is unique to this store. A shipped row's id is derived from the store's identity,
    /// so without the UUID, two hosts, or two runs on one host, would ship different values under the same
    /// row id.
    fn identity(&self) -> String {
        format!("{{memory:{}}}", self.contents.lock().epoch)
    }

    fn now(&self) -> Result<Millis> {
        Ok(self.clock.now())
    }

    fn increment(&self, batch: &[Increment<'_>], id: Option<BatchId>) -> Result<Receipt> {
        self.write_batch(batch, id, cells::increment)
    }

    fn observe(&self, batch: &[Observation<'_>], id: Option<BatchId>) -> Result<Receipt> {
        self.write_batch(batch, id, cells::observe)
    }

    fn set_level(&self, batch: &[LevelWrite<'_>], id: Option<BatchId>) -> Result<Receipt> {
        self.write_batch(batch, id, levels::apply)
    }

    fn append(&self, batch: &[Append<'_>], id: Option<BatchId>) -> Result<Receipt> {
        self.write_batch(batch, id, |draft, append| {
            draft.append_record(append.record);
            Ok(())
        })
    }

    fn read_windows(&self, metric: &str, windows: Range<Millis>, key: Option<&str>) -> Result<Vec<Row>> {
        Ok(self.read_metric(metric, |state| match key {
            None => to_rows(state.windows_in(windows)),
            Some(key) => state.rows_of_series(windows, key),
        }))
    }

    fn list_windows(&self, metric: &str, windows: Range<Millis>, limit: usize) -> Result<Vec<Millis>> {
        let limit = limit.min(MAX_LISTED_WINDOWS);
        Ok(self.read_metric(metric, |state| {
            state.windows_in(windows).map(|(&window, _)| window).take(limit).collect()
        }))
    }

    fn is_empty(&self, metric: &str) -> Result<bool> {
        Ok(self.read_metric(metric, MetricState::is_empty))
    }

    fn read_pending(&self, metric: &str, times: Range<Millis>, limit: Option<usize>) -> Result<Vec<Record>> {
        let limit = limit.unwrap_or(usize::MAX);
        Ok(self.read_metric(metric, |state| {
            let in_range = state.queue.values().filter(|record| times.contains(&record.ts));
            in_range.take(limit).map(QueuedRecord::to_record).collect()
        }))
    }

    /// Takes the lock anew for each page of the queue, so that a long search does not hold up the flush.
    fn find_pending(
        &self,
        metric: &str,
        times: Range<Millis>,
        limit: usize,
        filter: &dyn Fn(&Record) -> bool,
    ) -> Result<Vec<Record>> {
        let newest = self.read_metric(metric, |state| state.queue.keys().next_back().copied());
        let Some(last_serial) = newest else { return Ok(Vec::new()) };
        let mut found = Vec::new();
        let mut next_serial = 0;
        while found.len() < limit && next_serial <= last_serial {
            let page: Vec<Record> = self.read_metric(metric, |state| {
                let page: Vec<_> = state.queue.range(next_serial..).take(RECORDS_PER_PAGE).collect();
                next_serial = page.last().map_or(last_serial, |&(&serial, _)| serial) + 1;
                let in_range = page.into_iter().filter(|(_, record)| times.contains(&record.ts));
                in_range.map(|(_, record)| record.to_record()).collect()
            });
            found.extend(page.into_iter().filter(|record| filter(record)));
        }
        found.truncate(limit);
        Ok(found)
    }

    /// Unlike `read_pending`, this includes the records in unsettled claims, as they have not been acked.
    fn count_pending(&self, metric: &str) -> Result<u64> {
        Ok(self.read_metric(metric, |state| {
            let claimed: usize = state.claims.values().map(|claimed| claimed.records.len()).sum();
            (state.queue.len() + claimed) as u64
        }))
    }

    fn read_levels(&self, metric: &str) -> Result<Levels> {
        Ok(self.read_metric(metric, |state| Levels {
            series: state.levels.values().cloned().collect(),
            version: state.levels_version,
        }))
    }

    fn claim(&self, metric: &str, range: ClaimRange) -> Result<Claim> {
        let ticket = Ticket::new(metric);
        let rows = self.update_metric(metric, |state| claims::claim_windows(state, &ticket, range))?;
        Ok(Claim { ticket, at: self.clock.now(), rows, records: Vec::new() })
    }

    fn claim_records(&self, metric: &str, limit: Option<usize>) -> Result<Claim> {
        let ticket = Ticket::new(metric);
        let records = self.update_metric(metric, |state| claims::claim_records(state, &ticket, limit));
        Ok(Claim { ticket, at: self.clock.now(), rows: Vec::new(), records })
    }

    fn ack(&self, ticket: &Ticket) -> Result<()> {
        // `_claimed` is dropped after the mutex is unlocked, so freeing a large claim blocks no other call.
        let _claimed = self.update_metric(&ticket.metric, |state| claims::remove_claim(state, ticket))?;
        Ok(())
    }

    fn release(&self, ticket: &Ticket) -> Result<()> {
        self.update_metric(&ticket.metric, |state| claims::release(state, ticket))
    }

    /// Does nothing. Recovery releases the claims of shippers that have died, but whoever took a claim on
    /// this store is in this process, and so is still alive.
    fn recover(&self, _metric: &str, _older_than: Duration) -> Result<Recovery> {
        Ok(Recovery::default())
    }

    fn drop_levels(&self, metric: &str, keys: &[&str], written_before: Option<Millis>) -> Result<()> {
        let written_before = written_before.unwrap_or(Millis::MAX);
        self.update_metric(metric, |state| {
            for &key in keys {
                let is_stale = state.levels.get(key).is_some_and(|series| series.written_at < written_before);
                if is_stale {
                    state.levels.remove(key);
                }
            }
        });
        Ok(())
    }

    fn take_turn(&self, metric: &str, now: Millis, gap: Duration) -> Result<TurnAnswer> {
        check_time(metric, now)?;
        let stamp = Stamp { at: now, token: Uuid::now_v7() };
        let gap_millis = duration_to_millis(gap) as u64;
        Ok(self.update_metric(metric, |state| {
            if let Some(latest) = state.latest_turn
                && latest.at.0.abs_diff(now.0) < gap_millis
            {
                return TurnAnswer::Refused(latest.at);
            }
            let replaced = state.latest_turn.replace(stamp);
            TurnAnswer::Granted(Lease { metric: metric.into(), stamp, replaced })
        }))
    }

    fn return_turn(&self, turn: &Lease) -> Result<()> {
        self.update_metric(&turn.metric, |state| {
            if state.latest_turn == Some(turn.stamp) {
                state.latest_turn = turn.replaced;
            }
        });
        Ok(())
    }

    fn announce(&self, metric: &str, description: &str) -> Result<()> {
        let announcement =
            Announcement { metric: metric.into(), description: description.into(), at: self.clock.now() };
        self.contents.lock().announcements.insert(metric.into(), announcement);
        Ok(())
    }

    fn announcements(&self) -> Result<Vec<Announcement>> {
        Ok(self.contents.lock().announcements.values().cloned().collect())
    }

    fn withdraw(&self, announcement: &Announcement) -> Result<()> {
        let mut contents = self.contents.lock();
        if contents.announcements.get(&announcement.metric) == Some(announcement) {
            contents.announcements.remove(&announcement.metric);
        }
        Ok(())
    }

    fn read_level(&self, metric: &str, key: &str) -> Result<Option<LevelSeries>> {
        Ok(self.read_metric(metric, |state| state.levels.get(key).cloned()))
    }

    fn sum_windows(&self, metric: &str, windows: Range<Millis>) -> Result<Option<f64>> {
        Ok(self.read_metric(metric, |state| {
            exact_sum(state.windows_in(windows).flat_map(|(_, cells)| cells.values().copied()))
        }))
    }

    fn landing(&self, metric: &str, window: Millis, resolution: Duration) -> Result<Millis> {
        check_window(metric, window, resolution)?;
        Ok(self.read_metric(metric, |state| state.landing_window(window, resolution)))
    }

    fn usage_ledger(&self) -> Option<&dyn Ledger> {
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::ledger::{Day, Month, Spans};

    /// `saved-v1.bin` is a store that a reader saved, with every kind of metric, events and usage. Every later
    /// version must load that file, so it must never change.
    #[test]
    fn a_store_that_an_earlier_version_saved_loads_whole() {
        let saved = include_bytes!("saved-v1.bin");
        let (_, unread): (Contents, _) = postcard::take_from_bytes(saved).unwrap();
        assert!(unread.is_empty());

        let store = MemoryStore::new();
        store.load(saved).unwrap();
        assert_eq!(store.announcements().unwrap().len(), 5);
    }

    #[test]
    fn a_store_that_an_earlier_version_saved_gets_months_from_its_days_and_passes_them_on() {
        let upgraded = MemoryStore::new();
        upgraded.load(include_bytes!("saved-v1.bin")).unwrap();
        let mut saved = Vec::new();
        upgraded.save(&mut saved).unwrap();
        let store = MemoryStore::new();
        store.load(&saved).unwrap();

        let tenants = store.tenant_names("", 10).unwrap();
        let flows = |spans: &Spans| -> Vec<_> {
            store
                .totals(&tenants, spans, &[])
                .unwrap()
                .into_iter()
                .map(|totals| totals.unwrap().flows)
                .collect()
        };
        let by_day = flows(&Spans { days: (0..30_000).map(Day).collect(), months: Vec::new() });
        assert!(by_day.iter().any(|flows| !flows.is_empty()));
        assert_eq!(flows(&Spans { days: Vec::new(), months: (0..1000).map(Month).collect() }), by_day);
        // The earlier version can still load what this one saves.
        assert!(postcard::from_bytes::<Contents>(&saved).is_ok());
    }
}
