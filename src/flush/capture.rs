//! Moving the change of one series into the journal: what a checkpoint does for each series that was written.
//!
//! A *checkpoint* is the periodic step of a flush that visits the changed series. It takes what was written
//! since the previous checkpoint, and dates it at the time of that previous checkpoint. There is a checkpoint
//! at the end of every window, so that time lies in the window in which the writes were made. The exception
//! is a change that has to wait in its series, as when the journal is full. It is dated by the checkpoint
//! that finally takes it, and so may go in a later window.
//!
//! - The *journal* is where changes wait in the zone for the store, in a queue for each metric. A queue is
//!   *delayed* while the store fails to take its changes.
//! - A series' *gain* is what has been added to it since it was last flushed. The last 64-bit words of its
//!   record, its *flushed words* (`flush_words` in a metric's declaration), note how much has been taken: a
//!   counter at 12 whose flushed word is 9 has a gain of 3.
//! - A summary's *extremes* are its lowest and highest observations since it was last flushed. They cannot be
//!   found by subtraction, so they are reset when its gain is taken.
//! - A gauge has no flushed words, and sends its *level*, which is its current value.
//! - A *mark* is a record in the zone that asks for a tenant's resources to be measured again by the
//!   application's callback.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use rustc_hash::FxHashSet;
use shmeter_shm::{Entry, Holds, InsertError};

use super::change::Change;
use super::context::FlushContext;
use super::descriptions;
use super::gain::{FlushedWords, Gain, UsageGain, reset_extremes, usage_gain};
use super::journal::{COMMIT_BIT, Journal, Reserve};
use super::marks::pending_marks;
use super::room::JournalRoom;
use super::table::FlushedTable;
use crate::format::description::Description;
use crate::format::meter::Meter;
use crate::format::store_schema::Fingerprint;
use crate::format::tracking::FlushPhase;
use crate::metrics::labels::label_values;
use crate::store::Millis;
use crate::store::ledger::Day;

/// If two checkpoints are further apart than the flush interval plus this, no reader was running between
/// them.
const DOWNTIME_MARGIN: Duration = Duration::from_secs(10);

/// The time that one checkpoint covers.
#[derive(Clone, Copy)]
pub(super) struct Period {
    /// The time of the previous checkpoint.
    pub(super) start: Millis,
    /// The time of this checkpoint.
    pub(super) end: Millis,
}

/// What has become of a series that was offered to a checkpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Disposition {
    /// The series has nothing left to flush.
    Done,
    /// The series must be offered to the next checkpoint too, and must not expire meanwhile.
    Pending,
}

/// How a checkpoint went.
#[derive(Clone, Copy, Default)]
pub(crate) struct CheckpointOutcome {
    /// Whether some changes still wait in their series: because the journal was full, because the zone had no
    /// room for a metric's description, or because they were postponed to save room in the journal.
    pub(crate) is_partial: bool,
    /// Whether some of those changes are for a queue that is not delayed, so that room for them will soon be
    /// freed.
    pub(crate) is_short_of_room: bool,
    /// How many of the changes that were taken came from events and usage. Their records are short-lived:
    /// they only wait in the zone to be flushed. If there are many, the next checkpoint comes sooner.
    pub(super) short_lived_records: u64,
}

/// One checkpoint's walk over the series that have been written.
pub(super) struct Capture<'a> {
    pub(super) context: &'a FlushContext,
    pub(super) period: Period,
    /// The number of holds on each series of an in-flight gauge, which is that series' level. A process takes
    /// a *hold* on the series for each open request, and only the holds of living processes count.
    pub(super) holds: Holds,
    pub(super) room: &'a JournalRoom,
    /// Whether to leave the levels of gauges for a later checkpoint.
    pub(super) postpones_levels: bool,
    /// The metrics that still have changes in their series.
    pub(super) partial_metrics: &'a mut FxHashSet<Fingerprint>,
    /// Scratch space for keys and encoded changes.
    pub(super) buffer: &'a mut Vec<u8>,
    pub(super) outcome: CheckpointOutcome,
}

impl Capture<'_> {
    /// Takes the change of a metric's series, or takes an event.
    pub(super) fn take_metric(&mut self, table: &mut FlushedTable, entry: Entry<'_>) -> Disposition {
        let Some(gain) = self.read_gain(table, entry) else { return Disposition::Done };
        if table.phase == FlushPhase::Off {
            discard(&gain, entry.value());
            return Disposition::Done;
        }

        let context = self.context;
        // The journal names a metric only by a hash. So the metric's description must be saved in the zone
        // before its first change. If there is no room for it, the change waits.
        if !table.is_described {
            let description = Description::new(&table.schema, &context.settings.instance);
            table.is_described = descriptions::save(context.metrics.zone(), description).is_ok();
        }
        if !table.is_described || self.can_postpone(table) {
            return self.leave_pending(table.fingerprint);
        }

        let change = Change {
            metric: table.fingerprint,
            at: self.time_of_change(table),
            key: table.store_key(entry, &context.settings.instance, self.buffer),
            delta: gain.delta,
        };
        let reserve = self.room.reserve_for(table.fingerprint);
        if context.journal.append(&change, entry.value(), &gain.flushed, reserve, self.buffer).is_err() {
            return self.leave_pending(table.fingerprint);
        }
        reset_extremes(&change.delta, entry.value());
        if table.is_event() {
            self.outcome.short_lived_records += 1;
        }
        Disposition::Done
    }

    fn read_gain(&self, table: &FlushedTable, entry: Entry<'_>) -> Option<Gain> {
        if !table.is_gauge() {
            return table.gain(entry);
        }
        let delta = table.level(entry, &self.holds, self.context.metrics.zone())?;
        // Sending a level twice does no harm, so a gauge keeps no record of what has been flushed.
        Some(Gain { delta, flushed: FlushedWords::new() })
    }

    /// Whether to leave a change for a later checkpoint, in order to save room in the journal.
    fn can_postpone(&self, table: &FlushedTable) -> bool {
        if self.postpones_levels && table.is_gauge() {
            return true;
        }
        // Events are never merged, so postponing them would save nothing.
        if !self.room.should_conserve(table.fingerprint) || table.is_event() {
            return false;
        }
        table.schema.window_start(self.period.start) == table.schema.window_start(self.period.end)
    }

    /// Returns the time that decides which window a change goes in.
    fn time_of_change(&self, table: &FlushedTable) -> Millis {
        let Period { start, end } = self.period;
        let longest_normal_period = self.context.settings.interval.saturating_add(DOWNTIME_MARGIN);
        // If no reader ran for an hour, `start` is an hour ago. A gauge's current level says nothing about
        // its level then, so the level is dated `end`.
        if table.is_gauge() && end.since(start) > longest_normal_period { end } else { start }
    }

    /// Takes the change of a series of usage, or queues a mark to be measured. `meter` says whether `entry`
    /// belongs to a flow, to a stock or to the table of marks.
    pub(super) fn take_usage(&mut self, meter: &Meter, entry: Entry<'_>) -> Disposition {
        if matches!(meter, Meter::Marks) {
            return self.queue_mark(entry);
        }
        let Some(gain) = usage_gain(meter, entry) else { return Disposition::Done };
        // The ledger adds usage up by day, so a change can wait until the day ends.
        let is_same_day = Day::from(self.period.start) == Day::from(self.period.end);
        if is_same_day && self.room.should_conserve(Fingerprint::LEDGER) {
            return self.leave_pending(Fingerprint::LEDGER);
        }
        let reserve = self.room.reserve_for(Fingerprint::LEDGER);
        if append_usage(&self.context.journal, meter, entry, gain, self.period, reserve, self.buffer).is_err()
        {
            return self.leave_pending(Fingerprint::LEDGER);
        }
        self.outcome.short_lived_records += 1;
        Disposition::Done
    }

    /// Passes a request to measure resources to the usage thread. The mark stays pending until that thread
    /// has dealt with it. A mark is not a change, so it does not make the checkpoint partial.
    fn queue_mark(&self, entry: Entry<'_>) -> Disposition {
        let can_measure = self.context.usage.as_ref().is_some_and(|usage| usage.marks.is_some());
        if !can_measure || pending_marks(entry.value()).is_none() {
            return Disposition::Done;
        }
        self.context.measure_queue.push(label_values(entry).collect());
        Disposition::Pending
    }

    fn leave_pending(&mut self, metric: Fingerprint) -> Disposition {
        self.partial_metrics.insert(metric);
        self.outcome.is_partial = true;
        self.outcome.is_short_of_room |= !self.room.is_delayed(metric);
        Disposition::Pending
    }
}

/// Appends the gain of `entry`, a series of `meter`, to the journal. Fails if the journal is full.
pub(super) fn append_usage(
    journal: &Journal,
    meter: &Meter,
    entry: Entry<'_>,
    usage: UsageGain,
    period: Period,
    reserve: Reserve,
    buffer: &mut Vec<u8>,
) -> Result<(), InsertError> {
    // A flow's gain belongs to the day in which it was written, which is the day of `period.start`. A stock
    // is dated `period.end`, when it was read: if two hosts report one stock, the ledger keeps the report
    // with the later time.
    let at = if matches!(meter, Meter::Stock(_)) { period.end } else { period.start };
    let change = Change { metric: Fingerprint::LEDGER, at, key: usage.tenant, delta: usage.gain.delta };
    journal.append(&change, entry.value(), &usage.gain.flushed, reserve, buffer)
}

/// Records a gain as taken without sending it, for a metric whose `flush` setting has been removed. Otherwise
/// the gains would build up, and would all land in one window if the setting came back.
fn discard(gain: &Gain, series: &[AtomicU64]) {
    let mut from_the_end = series.iter().rev().zip(gain.flushed.iter().rev());
    if let Some((last_word, &value)) = from_the_end.next() {
        // `COMMIT_BIT` in a series' last word means that an append to the journal is half done. Nothing is
        // appended here, so the bit must stay clear. `value` is a copy of a count, which has that bit set if
        // it has reached 2^63.
        last_word.store(value & !COMMIT_BIT, Release);
    }
    for (word, &value) in from_the_end {
        word.store(value, Release);
    }
    reset_extremes(&gain.delta, series);
}
