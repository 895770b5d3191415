//! Checkpoints, which move everything that has changed in the zone's series into the journal.
//!
//! This file has the steps of a checkpoint as a whole. [`super::capture`] deals with each series, and
//! [`super::schedule`] decides when a checkpoint is due. Checkpoints run on the reclaim thread, because the
//! zone's [`Reclaimer`] is what lists the series that have been written, and keeps them from expiring
//! until their changes have been taken.
//!
//! - The *journal* is where changes wait in the zone for the store, in a queue for each metric.
//! - The *sender* is the thread that takes the journal's changes to the store.
//! - A checkpoint is *partial* for a metric if it leaves some of that metric's changes in their series, as when
//!   the journal is full.
//! - A gauge's *level* is its current value.
//! - A *table* holds the series of one metric, or of one *meter* (a flow or a stock).

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use shmeter_shm::{Entry, Holds, Reclaimer, TableInfo};

use super::barrier::{Checkpoint, Coverage, QueueState};
use super::capture::{Capture, CheckpointOutcome, Disposition, Period, append_usage};
use super::context::FlushContext;
use super::descriptions::DescriptionCleaner;
use super::gain::usage_gain;
use super::queue::QueueId;
use super::room::JournalRoom;
use super::table_set::TableSet;
use crate::Error;
use crate::format::description::Description;
use crate::format::store_schema::Fingerprint;
use crate::store::Millis;
use crate::util::throttle::Throttle;

/// How long checkpoints must stay short of room in the journal, for metrics that the store takes, to count as
/// overloaded.
const OVERLOAD_AFTER: Duration = Duration::from_secs(30);

/// Makes the checkpoints of one flush, and keeps what one checkpoint passes on to the next.
pub(crate) struct Checkpointer {
    context: Arc<FlushContext>,
    tables: TableSet,
    /// Removes descriptions that are no longer needed. A *description* is a copy of a metric's schema, which
    /// the zone keeps for the sender.
    description_cleaner: DescriptionCleaner,
    /// Whether the store has never heard from this zone. Only `take_over` needs to know.
    is_store_new: bool,
    /// How often the store had come back from an outage, as of the previous checkpoint.
    recoveries_seen: u64,
    checkpoint_count: u64,
    /// How many requests for an immediate flush had been made before the latest checkpoint.
    requests_seen: u64,
    /// The metrics for which the latest checkpoint was partial.
    partial_metrics: FxHashSet<Fingerprint>,
    overload: OverloadDetector,
    /// Scratch space for keys and encoded changes.
    buffer: Vec<u8>,
}

impl Checkpointer {
    pub(crate) fn new(context: Arc<FlushContext>) -> Checkpointer {
        Checkpointer {
            context,
            tables: TableSet::default(),
            description_cleaner: DescriptionCleaner::default(),
            is_store_new: false,
            recoveries_seen: 0,
            checkpoint_count: 0,
            requests_seen: 0,
            partial_metrics: FxHashSet::default(),
            overload: OverloadDetector::default(),
            buffer: Vec::new(),
        }
    }

    /// Makes the first checkpoint send the levels of all gauges, even those that an earlier reader has
    /// flushed. This is for a store that starts empty.
    pub(crate) fn assume_new_store(&mut self) {
        self.is_store_new = true;
    }

    /// Returns the first moment after `time` at which a window ends, and so a checkpoint is needed.
    pub(super) fn next_window_end(&self, time: Millis) -> Millis {
        self.tables.next_window_end(time)
    }

    /// Returns how many requests for an immediate flush had been made before the latest checkpoint.
    pub(super) fn requests_seen(&self) -> u64 {
        self.requests_seen
    }

    /// Takes the journal over from the previous reader. This must come before the first checkpoint, and before
    /// the first call of [`Checkpointer::rescue_usage`].
    pub(crate) fn take_over(&mut self, reclaimer: &mut Reclaimer) {
        // Listing tables can fail only in a zone that was opened read-only, and this one was not.
        let zone_tables = self.context.metrics.zone().view().tables().unwrap_or_default();
        self.refresh_tables(&zone_tables);
        self.recover_journal(reclaimer);
    }

    /// Makes a checkpoint as of `now`, and tells the sender about it.
    pub(crate) fn checkpoint(
        &mut self,
        reclaimer: &mut Reclaimer,
        now: Millis,
    ) -> Result<CheckpointOutcome, Error> {
        let context = self.context.clone();
        let journal = &context.journal;
        let zone = context.metrics.zone();
        let view = zone.view();
        // Any process can request an immediate flush, and expects it to include that process's earlier
        // writes. The requests are counted before any series is read, so that this checkpoint does not
        // answer a request that arrives after it has read the requester's series.
        self.requests_seen = journal.request_count();
        let zone_tables = view.tables()?;

        self.refresh_tables(&zone_tables);
        self.offer_gauges_to_resend(reclaimer)?;

        let room = JournalRoom::measure(&context);
        let mut outcome = CheckpointOutcome::default();
        self.partial_metrics.clear();
        if !self.tables.is_empty() {
            outcome = self.take_changes(reclaimer, view.holds()?, &room, now);
        }
        journal.set_checkpoint_time(now);

        for table in self.tables.metrics.values_mut() {
            if !self.partial_metrics.contains(&table.fingerprint) {
                table.record_complete_checkpoint(zone);
            }
        }
        self.description_cleaner.clean_up(&context, &zone_tables, &self.tables.active_metrics(), &room, now);
        if outcome.is_short_of_room {
            self.overload.record_shortage();
            journal.free_idle_pages();
        } else {
            self.overload.reset();
        }

        self.checkpoint_count += 1;
        let queues = self.queue_states(&room);
        context.flush_metrics.set_backlog_bytes(journal.backlog_bytes());
        context.checkpoints.publish(Checkpoint {
            number: self.checkpoint_count,
            time: now,
            requests_seen: self.requests_seen,
            queues,
        });
        context.lifecycle.wake_all();
        Ok(outcome)
    }

    /// Describes the queue of each metric that has changes, whether in the journal or still in their series.
    fn queue_states(&mut self, room: &JournalRoom) -> FxHashMap<QueueId, QueueState> {
        let journal = &self.context.journal;
        let mut states = FxHashMap::default();
        for queue in journal.queues() {
            if !queue.is_empty() {
                states.insert(queue.id, QueueState { tail: queue.tail(), coverage: Coverage::Complete });
            }
        }
        // A window must not ship while some of its changes still wait in their series. Under lasting overload
        // that would stop shipping for good, so then the windows ship anyway, and the late changes go in later
        // windows.
        let is_overloaded = self.overload.check_and_log();
        for &metric in &self.partial_metrics {
            let queue = journal.queue(QueueId::Metric(metric));
            let ships_anyway = is_overloaded && !room.is_delayed(metric);
            let coverage = if ships_anyway { Coverage::Overloaded } else { Coverage::Partial };
            states.insert(queue.id, QueueState { tail: queue.tail(), coverage });
        }
        states
    }

    /// Catches up with the metrics that writers have declared or removed, and with the store's outages.
    fn refresh_tables(&mut self, zone_tables: &[TableInfo]) {
        let instance = &self.context.settings.instance;
        // The closure says whether the store already has a gauge's levels.
        self.tables.refresh(zone_tables, |gauge| {
            if self.is_store_new {
                return false;
            }
            self.description_cleaner.has_live_levels(zone_tables, Description::new(&gauge.schema, instance))
        });
        self.is_store_new = false;

        let recoveries = self.context.sender_status.recovery_count();
        if recoveries != self.recoveries_seen {
            self.recoveries_seen = recoveries;
            self.tables.resend_gauges_after_outage();
        }
    }

    /// Finishes the append that a killed reader was making, if there is one. The series that it came from
    /// is still listed as changed, so only the changed series need to be looked at.
    fn recover_journal(&self, reclaimer: &mut Reclaimer) {
        self.context.journal.find_queues();
        reclaimer.take_changed(|entry| {
            if self.tables.has_flushed_words(entry) {
                self.context.journal.recover(entry.value());
            }
            // Nothing is taken here, so every series stays listed.
            false
        });
        self.context.journal.end_recovery();
    }

    /// Puts on the list of changed series every series of each gauge whose levels the store may lack. A level
    /// that is never written again would otherwise never reach the store.
    fn offer_gauges_to_resend(&mut self, reclaimer: &mut Reclaimer) -> Result<(), Error> {
        let tables = &mut self.tables.metrics;
        if !tables.values().any(|table| table.needs_resend) {
            return Ok(());
        }
        self.context.metrics.zone().view().for_each(|entry| {
            if tables.get(&entry.table()).is_some_and(|table| table.needs_resend) {
                reclaimer.offer_again(entry);
            }
        })?;
        for table in tables.values_mut() {
            table.needs_resend = false;
        }
        Ok(())
    }

    /// Moves the change of each series that has been written into the journal, as far as there is room.
    fn take_changes(
        &mut self,
        reclaimer: &mut Reclaimer,
        holds: Holds,
        room: &JournalRoom,
        now: Millis,
    ) -> CheckpointOutcome {
        let context = &*self.context;
        // A level that is taken during a reclaim pass stays listed as changed, and is taken again. While room is
        // short, such repeats would use up what the other levels are waiting for. So levels then wait for the
        // end of the pass, unless a stopped writer keeps the pass from ending.
        let is_pass_running = !reclaimer.is_between_passes() && reclaimer.stalled().is_empty();
        let postpones_levels = is_pass_running && self.overload.is_short_of_room();
        let mut capture = Capture {
            context,
            period: period_until(context, now),
            holds,
            room,
            postpones_levels,
            partial_metrics: &mut self.partial_metrics,
            buffer: &mut self.buffer,
            outcome: CheckpointOutcome::default(),
        };
        reclaimer.take_changed(|entry| {
            let disposition = if let Some(meter) = self.tables.meters.get(&entry.table()) {
                capture.take_usage(meter, entry)
            } else if let Some(table) = self.tables.metrics.get_mut(&entry.table()) {
                capture.take_metric(table, entry)
            } else {
                // The table was declared after this checkpoint began, or belongs to another program.
                Disposition::Pending
            };
            disposition == Disposition::Done
        });
        capture.outcome
    }

    /// Takes any change that is left in a series of usage which the reclaimer is about to free.
    ///
    /// There should be none, since a write marks its series as changed, and a marked series is not freed. A
    /// change that is found here has therefore lost its mark, and is counted as *drift*, an error in the
    /// usage ledger.
    ///
    /// The check is made only now because the series has had its last write. Any earlier, a write in progress
    /// could be mistaken for drift.
    #[inline]
    pub(crate) fn rescue_usage(&mut self, entry: Entry<'_>) {
        let Some(meter) = self.tables.meters.get(&entry.table()) else { return };
        let Some(gain) = usage_gain(meter, entry) else { return };
        let context = &*self.context;
        let period = period_until(context, context.settings.clock.now());
        let reserve = JournalRoom::measure(context).reserve_for(Fingerprint::LEDGER);
        match append_usage(&context.journal, meter, entry, gain, period, reserve, &mut self.buffer) {
            Ok(()) => context.flush_metrics.record_drift(1, "a change in the zone had lost its mark"),
            Err(_) => {
                log::error!("usage: a change that had lost its mark found the journal full, and is lost")
            }
        }
    }
}

/// Returns the period from the previous checkpoint, by whichever reader, to `now`.
fn period_until(context: &FlushContext, now: Millis) -> Period {
    Period { start: context.journal.checkpoint_time().unwrap_or(now), end: now }
}

/// Notices when changes keep coming faster than the journal can pass them to a working store.
#[derive(Default)]
struct OverloadDetector {
    /// When the current run of checkpoints that were short of room began.
    short_of_room_since: Option<Instant>,
    log: Throttle,
}

impl OverloadDetector {
    fn record_shortage(&mut self) {
        self.short_of_room_since.get_or_insert_with(Instant::now);
    }

    /// Whether the latest checkpoint was short of room.
    fn is_short_of_room(&self) -> bool {
        self.short_of_room_since.is_some()
    }

    fn reset(&mut self) {
        self.short_of_room_since = None;
    }

    /// Returns whether the shortage has lasted long enough to be an overload, and if so logs a warning.
    fn check_and_log(&mut self) -> bool {
        let is_overloaded = self.short_of_room_since.is_some_and(|since| since.elapsed() > OVERLOAD_AFTER);
        if is_overloaded && self.log.allow() {
            log::warn!(
                "changes come faster than the journal takes them, so they are late; raise the shm_zone size"
            );
        }
        is_overloaded
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Spec;
    use crate::flush::change::Delta;
    use crate::flush::sender_status::Target;
    use crate::flush::testing::{MINUTE, TestFlush, failure, flushed};
    use crate::store::StoreError;

    #[test]
    fn a_change_is_taken_once_and_dated_at_the_previous_checkpoint() {
        let mut flush = TestFlush::new();
        let counter = flush.metrics().counter(flushed("c").labels(["z", "a"])).unwrap();
        flush.checkpoint(1000);
        counter.inc_by(["1", "2"], 3);
        flush.checkpoint(2000);
        flush.checkpoint(3000);

        let changes = flush.drain_journal();
        assert_eq!(changes.len(), 1);
        // A checkpoint is made at the end of each window, so the write was in the window of the one before.
        assert_eq!(changes[0].at, Millis(1000));
        // The store's key has the values in the order of the labels' names: `a`, and then `z`.
        assert_eq!(changes[0].key, r#"["2","1"]"#);
        // `whole` is the gain in the counter's integer part, and `rest` is the gain in its float part.
        assert_eq!(changes[0].delta, Delta::Counter { whole: 3, rest: None });
    }

    #[test]
    fn a_metric_without_flush_is_left_alone() {
        let mut flush = TestFlush::new();
        flush.metrics().counter(Spec::new("c")).unwrap().inc(());
        assert!(!flush.checkpoint(1000).is_partial);
        assert_eq!(flush.drain_journal(), []);
    }

    #[test]
    fn a_level_found_after_downtime_is_dated_at_the_new_checkpoint() {
        let mut flush = TestFlush::new();
        let gauge = flush.metrics().gauge(flushed("g").labels(["l"])).unwrap();
        flush.checkpoint(1000);
        gauge.set(["x"], 7.0);
        flush.checkpoint(3_600_000);

        let changes = flush.drain_journal();
        // The gauge's value now says nothing about its value at the previous checkpoint, an hour ago.
        assert_eq!(changes[0].at, Millis(3_600_000));
        // A gauge's key ends with the host's name.
        assert_eq!(changes[0].key, r#"["x","host"]"#);
        assert_eq!(changes[0].delta, Delta::Level(7.0));
    }

    #[test]
    fn a_summary_starts_its_extremes_afresh_after_each_checkpoint() {
        let mut flush = TestFlush::new();
        let summary = flush.metrics().summary(flushed("s")).unwrap();
        summary.observe((), -100.0);
        summary.observe((), 100.0);
        flush.checkpoint(1000);
        summary.observe((), 5.0);
        flush.checkpoint(2000);
        assert_eq!(flush.drain_journal()[1].delta, Delta::Summary(5.0.into()));
    }

    #[test]
    fn a_full_journal_gives_no_barrier_and_later_checkpoints_take_the_rest() {
        let mut flush = TestFlush::new();
        let counter = flush.metrics().counter(flushed("c").labels(["l"])).unwrap();
        // 1,500 labels of 200 bytes are more than the journal of this 1 MiB zone can hold.
        for index in 0..1500 {
            counter.inc([format!("{index:0200}")]);
        }
        assert!(flush.checkpoint(1000).is_partial);
        let queue = QueueId::Metric(flush.context.local_schemas()[0].fingerprint());
        let checkpoint = flush.context.checkpoints.take().unwrap();
        assert_eq!(checkpoint.barrier_in(queue), None);
        assert!(checkpoint.barrier_in(QueueId::LEDGER).is_some(), "other queues are not held back");

        let mut taken = flush.drain_journal().len();
        flush.reclaim();
        while flush.checkpoint(2000).is_partial {
            taken += flush.drain_journal().len();
            flush.reclaim();
        }
        assert_eq!(taken + flush.drain_journal().len(), 1500);
        assert!(flush.context.checkpoints.take().unwrap().barrier_in(queue).unwrap().is_complete);
    }

    #[test]
    fn in_a_long_outage_a_change_waits_in_its_series_until_its_window_ends() {
        let mut flush = TestFlush::new();
        let counter = flush.metrics().counter(flushed("c").labels(["l"])).unwrap();
        let context = flush.context.clone();
        let journal = &context.journal;
        while journal.backlog_bytes() <= journal.capacity_bytes() / 4 {
            counter.inc(["x".repeat(250)]);
            flush.checkpoint(1000);
        }
        let outage = failure(StoreError::Unavailable("connection refused".into()));
        context.sender_status.targets().track(Target::Probe).record_failure(outage);
        for time in [2000, 3000] {
            counter.inc(["late"]);
            assert!(flush.checkpoint(time).is_partial);
        }
        assert!(!flush.checkpoint(MINUTE.as_millis() as i64).is_partial);

        let last = flush.drain_journal().pop().unwrap();
        assert_eq!(last.at, Millis(3000));
        assert_eq!(last.delta, Delta::Counter { whole: 2, rest: None });
    }
}
