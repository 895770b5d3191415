//! The store that lives in one process.

mod cells;
mod claims;
mod ledger;
mod levels;
mod metric;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::metric::{Draft, Metric, Queued};
use super::batch::{self, Operation, PART};
use super::data::exact_sum;
use super::ledger::Ledger;
use super::{
    Announcement, Append, BatchId, Capabilities, Claim, ClaimRange, Clock, Increment, Lease, LevelSeries,
    LevelWrite, Levels, Millis, Observation, Receipt, Record, Recovery, Refusal, Result, Row, Stamp, Store,
    Ticket, TurnAnswer,
};
use crate::util::millis::duration_to_millis;

/// A [`Store`] in this process's memory, which is neither durable nor shared with other processes.
/// Clones have the same contents.
#[derive(Clone, Default)]
pub struct MemoryStore {
    contents: Arc<Mutex<Contents>>,
    clock: Clock,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    epoch: Uuid,
    metrics: HashMap<String, Metric>,
    announcements: BTreeMap<String, Announcement>,
    books: ledger::Books,
}

impl Default for Contents {
    fn default() -> Contents {
        let (metrics, announcements, books) = Default::default();
        Contents { epoch: Uuid::now_v7(), metrics, announcements, books }
    }
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> MemoryStore {
        MemoryStore::default()
    }

    /// An empty store that tells the time by `clock`.
    pub fn with_clock(clock: Clock) -> MemoryStore {
        MemoryStore { clock, ..MemoryStore::default() }
    }

    /// Writes the contents for the same program to [`load`](Self::load), with every claim released.
    pub(crate) fn save(&self, out: impl io::Write) -> io::Result<()> {
        let mut contents = self.contents.lock();
        for (name, metric) in &mut contents.metrics {
            for id in metric.claims.keys().copied().collect::<Vec<Uuid>>() {
                metric.release(&Ticket { metric: name.clone(), id }).map_err(io::Error::other)?;
            }
        }
        postcard::to_io(&*contents, out).map_err(io::Error::other)?.flush()
    }

    /// Replaces the contents.
    pub(crate) fn load(&self, saved: &[u8]) -> io::Result<()> {
        *self.contents.lock() = postcard::from_bytes(saved).map_err(io::Error::other)?;
        Ok(())
    }

    /// Puts a cell in place whatever the watermark, for [`contract`](super::contract).
    #[cfg(feature = "contract")]
    pub fn plant(&self, metric: &str, row: &Row) {
        self.change(metric, |metric| {
            metric.windows.entry(row.window).or_default().insert(row.key.clone(), row.cell)
        });
    }

    /// Reading leaves no trace of a metric that was never written.
    fn read<R>(&self, metric: &str, read: impl FnOnce(&Metric) -> R) -> Result<R> {
        Ok(read(self.contents.lock().metrics.get(metric).unwrap_or(&Metric::default())))
    }

    fn change<R>(&self, metric: &str, change: impl FnOnce(&mut Metric) -> R) -> R {
        change(self.contents.lock().metrics.entry(metric.into()).or_default())
    }

    fn write<T: Operation>(
        &self,
        batch: &[T],
        id: Option<BatchId>,
        apply: impl Fn(&mut Draft<'_>, &T) -> Result<(), Refusal>,
    ) -> Result<Receipt> {
        let metrics = &mut self.contents.lock().metrics;
        batch::apply_in_parts(batch, id.is_some(), |part, groups| {
            let each = groups.iter().map(|group| {
                metrics.entry(group.metric.into()).or_default().write(&group.operations, id, part, &apply)
            });
            Ok(each.flatten().collect())
        })
    }
}

impl Store for MemoryStore {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new(false, false, true)
    }

    fn usage_ledger(&self) -> Option<&dyn Ledger> {
        Some(self)
    }

    fn handle(&self) -> Box<dyn Store> {
        Box::new(self.clone())
    }

    /// Each store has an epoch of its own, or two hosts or two runs would give one id two values.
    fn identity(&self) -> String {
        format!("{{memory:{}}}", self.contents.lock().epoch)
    }

    fn now(&self) -> Result<Millis> {
        Ok(self.clock.now())
    }

    fn increment(&self, batch: &[Increment<'_>], id: Option<BatchId>) -> Result<Receipt> {
        self.write(batch, id, cells::increment)
    }

    fn observe(&self, batch: &[Observation<'_>], id: Option<BatchId>) -> Result<Receipt> {
        self.write(batch, id, cells::observe)
    }

    fn set_level(&self, batch: &[LevelWrite<'_>], id: Option<BatchId>) -> Result<Receipt> {
        self.write(batch, id, levels::apply)
    }

    fn append(&self, batch: &[Append<'_>], id: Option<BatchId>) -> Result<Receipt> {
        self.write(batch, id, |draft, append| {
            draft.append(append.record);
            Ok(())
        })
    }

    fn read_windows(&self, metric: &str, windows: Range<Millis>, key: Option<&str>) -> Result<Vec<Row>> {
        self.read(metric, |metric| match key {
            None => metric::rows(metric.windows_in(windows)),
            Some(key) => (metric.windows_in(windows))
                .filter_map(|(&window, cells)| Some(Row { window, cell: *cells.get(key)?, key: key.into() }))
                .collect(),
        })
    }

    fn list_windows(&self, metric: &str, windows: Range<Millis>, limit: usize) -> Result<Vec<Millis>> {
        self.read(metric, |metric| {
            metric.windows_in(windows).map(|(&window, _)| window).take(limit.min(PART)).collect()
        })
    }

    fn is_empty(&self, metric: &str) -> Result<bool> {
        self.read(metric, |Metric { windows, queue, levels, claims, .. }| {
            windows.is_empty() && queue.is_empty() && levels.is_empty() && claims.is_empty()
        })
    }

    fn read_pending(&self, metric: &str, times: Range<Millis>, limit: Option<usize>) -> Result<Vec<Record>> {
        self.read(metric, |metric| {
            let matching = metric.queue.values().filter(|record| times.contains(&record.ts));
            matching.take(limit.unwrap_or(usize::MAX)).map(Queued::record).collect()
        })
    }

    fn count_pending(&self, metric: &str) -> Result<u64> {
        self.read(metric, |metric| {
            (metric.queue.len() + metric.claims.values().map(|taken| taken.records.len()).sum::<usize>())
                as u64
        })
    }

    fn read_levels(&self, metric: &str) -> Result<Levels> {
        self.read(metric, |metric| Levels {
            series: metric.levels.values().cloned().collect(),
            version: metric.levels_version,
        })
    }

    fn claim(&self, metric: &str, cut: ClaimRange) -> Result<Claim> {
        let ticket = Ticket::new(metric);
        let rows = self.change(metric, |metric| metric.claim_windows(&ticket, cut))?;
        Ok(Claim::new(ticket, self.clock.now(), rows, Vec::new()))
    }

    fn claim_records(&self, metric: &str, limit: Option<usize>) -> Result<Claim> {
        let ticket = Ticket::new(metric);
        let records = self.change(metric, |metric| metric.claim_records(&ticket, limit));
        Ok(Claim::new(ticket, self.clock.now(), Vec::new(), records))
    }

    fn ack(&self, ticket: &Ticket) -> Result<()> {
        self.change(&ticket.metric, |metric| metric.settle(ticket)).map(drop)
    }

    fn release(&self, ticket: &Ticket) -> Result<()> {
        self.change(&ticket.metric, |metric| metric.release(ticket))
    }

    /// Whoever took a claim is in this process, and is alive.
    fn recover(&self, _: &str, _: Duration) -> Result<Recovery> {
        Ok(Recovery::default())
    }

    fn drop_levels(&self, metric: &str, keys: &[&str], written_before: Option<Millis>) -> Result<()> {
        self.change(metric, |metric| {
            for &key in keys {
                if metric
                    .levels
                    .get(key)
                    .is_some_and(|series| series.written_at < written_before.unwrap_or(Millis::MAX))
                {
                    metric.levels.remove(key);
                }
            }
        });
        Ok(())
    }

    fn take_turn(&self, metric: &str, now: Millis, gap: Duration) -> Result<TurnAnswer> {
        batch::check_time(metric, now, None)?;
        let stamp = Stamp { at: now, token: Uuid::now_v7() };
        Ok(self.change(metric, |state| match state.turn {
            Some(last) if last.at.0.abs_diff(now.0) < duration_to_millis(gap) as u64 => {
                TurnAnswer::Refused(last.at)
            }
            _ => TurnAnswer::Granted(Lease {
                metric: metric.into(),
                stamp,
                replaced: state.turn.replace(stamp),
            }),
        }))
    }

    fn return_turn(&self, turn: &Lease) -> Result<()> {
        self.change(&turn.metric, |metric| {
            if metric.turn == Some(turn.stamp) {
                metric.turn = turn.replaced;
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
        let all = &mut self.contents.lock().announcements;
        if all.get(&announcement.metric) == Some(announcement) {
            all.remove(&announcement.metric);
        }
        Ok(())
    }

    fn read_level(&self, metric: &str, key: &str) -> Result<Option<LevelSeries>> {
        self.read(metric, |metric| metric.levels.get(key).cloned())
    }

    fn sum_windows(&self, metric: &str, windows: Range<Millis>) -> Result<Option<f64>> {
        self.read(metric, |metric| {
            exact_sum(metric.windows_in(windows).flat_map(|(_, cells)| cells.values().copied()))
        })
    }

    fn landing(&self, metric: &str, window: Millis, resolution: Duration) -> Result<Millis> {
        batch::check_time(metric, window, Some(resolution))?;
        self.read(metric, |metric| metric.landing(window, resolution))
    }
}
