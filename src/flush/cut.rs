//! Moving what has changed from the series into the journal.
//!
//! A cut takes what was written since the cut before, and gives it that cut's time. Since there is a
//! cut at the end of every window, that is the window in which it was written.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use shmeter_shm::{Entry, Holds, Reclaimer, TableId, TableInfo, TableOptions, Zone};

use super::change::{Change, Flushed};
use super::journal::{ADVANCING, Field};
use super::shared::{Goal, Shared};
use super::source::Source;
use super::stored::{Fingerprint, Stored};
use super::tracking::{Phase, Tracking};
use crate::catalogue::Role;
use crate::metrics::labels::values_of;
use crate::store::Millis;
use crate::store::ledger::DAY;
use crate::usage::meters::Meter;
use crate::usage::{Day, Marks};
use crate::{Error, Kind, Metrics};

/// How a cut went.
#[derive(Clone, Copy, Default)]
pub(super) struct Outcome {
    /// Some changes still wait in their series.
    pub(super) is_partial: bool,
    /// How many of those that were taken only pass through the zone: events and usage.
    pub(super) fleeting: u64,
}

pub(crate) struct Cutter {
    shared: Arc<Shared>,
    /// Every table, with `None` for those that are not flushed.
    sources: FxHashMap<TableId, Option<Source>>,
    meters: FxHashMap<TableId, Meter>,
    is_recovered: bool,
    /// How many outages of the store the gauges have been introduced after.
    outages: u64,
    buffer: Vec<u8>,
}

/// What holds for the whole of one cut.
struct Occasion {
    since: Millis,
    now: Millis,
    holds: Holds,
    /// Whether to leave changes in their series until their window ends, to spare the journal.
    is_thrifty: bool,
}

impl Cutter {
    pub(super) fn new(shared: Arc<Shared>) -> Cutter {
        Cutter {
            shared,
            sources: FxHashMap::default(),
            meters: FxHashMap::default(),
            is_recovered: false,
            outages: 0,
            buffer: Vec::new(),
        }
    }

    /// The first end of any metric's window after `time`.
    pub(super) fn next_window_end(&self, time: Millis) -> Millis {
        let lengths = self.sources.values().flatten().map(|source| source.stored.resolution()).chain([DAY]);
        let ends = lengths.filter(|length| !length.is_zero()).map(|length| time.floor(length).plus(length));
        ends.min().unwrap_or(Millis::MAX)
    }

    pub(super) fn cut(&mut self, reclaimer: &mut Reclaimer, now: Millis) -> Result<Outcome, Error> {
        let shared = self.shared.clone();
        let (journal, view) = (&shared.journal, shared.metrics.zone().view());
        let asked = journal.get(Field::Asked);
        let (outages, is_down) = shared.progress(|progress| (progress.outages, progress.error.is_some()));
        self.refresh(view.tables()?, outages);
        if !std::mem::replace(&mut self.is_recovered, true) {
            self.recover(reclaimer);
        }

        let mut outcome = Outcome::default();
        if !self.meters.is_empty() || self.sources.values().any(Option::is_some) {
            let since = journal.cut_at().unwrap_or(now);
            let is_thrifty = is_down && journal.backlog() > journal.capacity / 4;
            let occasion = Occasion { since, now, holds: view.holds()?, is_thrifty };
            reclaimer.take_changed(|entry| self.take(entry, &occasion, &mut outcome));
            self.introduce_gauges(&occasion, &mut outcome)?;
        }
        journal.set_cut_at(Some(now));
        if !outcome.is_partial {
            let ending = self.sources.values().flatten().filter(|source| source.phase == Phase::Ending);
            ending.for_each(|source| Tracking::turn_off(shared.metrics.zone(), &source.table));
        }
        shared
            .note_cut(asked, (!outcome.is_partial).then(|| Goal { time: now, tail: journal.tail(), asked }));
        Ok(outcome)
    }

    fn refresh(&mut self, tables: Vec<TableInfo>, outages: u64) {
        let may_have_lost = std::mem::replace(&mut self.outages, outages) != outages;
        let mut old = std::mem::take(&mut self.sources);
        self.meters = tables.iter().filter_map(|table| Some((table.id, Meter::of(table)?))).collect();
        for table in &tables {
            let is_same = |source: &Source| {
                let old = &source.table;
                (&old.name, old.tracking, old.expire) == (&table.name, table.tracking, table.expire)
            };
            let known = old.remove(&table.id).flatten().filter(|source| is_same(source) && !may_have_lost);
            self.sources.insert(table.id, known.or_else(|| Source::of(table)));
        }

        // A description goes when nothing speaks of it any more.
        if self.shared.journal.backlog() == 0 {
            let used: FxHashSet<Fingerprint> =
                self.sources.values().flatten().map(|source| source.fingerprint).collect();
            for table in
                tables.iter().filter(|table| !table.retired && table.name.starts_with(b"{\"stored\""))
            {
                if matches!(Role::of(table), Some(Role::Stored(stored)) if !used.contains(&stored.fingerprint()))
                {
                    self.shared.metrics.zone().retire(table);
                }
            }
        }
    }

    /// The series that a killed reader was at is still marked as changed.
    fn recover(&mut self, reclaimer: &mut Reclaimer) {
        reclaimer.take_changed(|entry| {
            if self.meters.contains_key(&entry.table())
                || self.source(entry).is_some_and(|source| source.has_flushed_words(entry))
            {
                self.shared.journal.recover(entry.value());
            }
            false
        });
    }

    fn source(&self, entry: Entry<'_>) -> Option<&Source> {
        self.sources.get(&entry.table())?.as_ref()
    }

    /// A level that never changes must reach the store too.
    fn introduce_gauges(&mut self, occasion: &Occasion, outcome: &mut Outcome) -> Result<(), Error> {
        let is_new = |source: &Source| !source.is_introduced;
        if !outcome.is_partial && self.sources.values().flatten().any(is_new) {
            self.shared.metrics.zone().view().for_each(|entry| {
                if self.source(entry).is_some_and(is_new) {
                    self.take(entry, occasion, outcome);
                }
            })?;
            self.sources
                .values_mut()
                .flatten()
                .for_each(|source| source.is_introduced |= !outcome.is_partial);
        }
        Ok(())
    }

    /// Says whether the entry has no change left.
    fn take(&mut self, entry: Entry<'_>, occasion: &Occasion, outcome: &mut Outcome) -> bool {
        if self.meters.contains_key(&entry.table()) {
            return self.take_usage(entry, occasion, outcome);
        }
        let Shared { metrics, journal, settings, .. } = &*self.shared;
        // Any other is a table that was declared since the cut began, or is somebody else's.
        let Some(Some(source)) = self.sources.get_mut(&entry.table()) else { return false };
        let (words, is_gauge) = (entry.value(), source.stored.shape.kind == Kind::Gauge);
        let found = match is_gauge {
            true => source.level(entry, &occasion.holds, metrics.zone()).map(|level| (level, Flushed::new())),
            false => source.gain(entry),
        };
        let Some((delta, flushed)) = found else { return true };
        if source.phase == Phase::Off {
            for (word, new) in words.iter().rev().zip(flushed.iter().rev().enumerate()) {
                word.store(if new.0 == 0 { new.1 & !ADVANCING } else { *new.1 }, Release);
            }
            delta.clear_extremes(words);
            return true;
        }

        let Occasion { since, now, is_thrifty, .. } = *occasion;
        let is_event = source.shape.kind == Kind::Event;
        let can_wait = is_thrifty && !is_event && source.stored.window(since) == source.stored.window(now);
        source.is_described = source.is_described || describe(metrics.zone(), &source.stored);
        // After downtime, a level is no evidence of where it stood back then.
        let is_stale =
            is_gauge && now.since(since) > settings.interval.saturating_add(Duration::from_secs(10));
        let is_taken = source.is_described && !can_wait && {
            let key = source.key(entry, &settings.instance, &mut self.buffer);
            let change =
                Change { metric: source.fingerprint, at: if is_stale { now } else { since }, key, delta };
            let appended = journal.append(&change, words, &flushed, &mut self.buffer);
            appended.inspect(|()| change.delta.clear_extremes(words)).is_ok()
        };
        outcome.is_partial |= !is_taken;
        outcome.fleeting += u64::from(is_event && is_taken);
        is_taken
    }

    fn take_usage(&mut self, entry: Entry<'_>, occasion: &Occasion, outcome: &mut Outcome) -> bool {
        let Occasion { since, now, is_thrifty, .. } = *occasion;
        if self.meters.get(&entry.table()) == Some(&Meter::Marks) {
            let is_wanted = self.shared.usage.as_ref().is_some_and(|usage| usage.measure.is_some());
            let waits = is_wanted && Marks::pending_in(entry.value()).is_some();
            self.shared.progress(|progress| progress.stale.extend(waits.then(|| values_of(entry).collect())));
            return !waits;
        }
        let can_wait = is_thrifty && Day::from(since) == Day::from(now);
        let Some(is_taken) = self.post(entry, since, now, can_wait) else { return true };
        outcome.is_partial |= !is_taken;
        outcome.fleeting += u64::from(is_taken);
        is_taken
    }

    /// Says whether a series of usage has given the journal its change, if it has one.
    fn post(&mut self, entry: Entry<'_>, since: Millis, now: Millis, can_wait: bool) -> Option<bool> {
        let meter = self.meters.get(&entry.table())?;
        let (key, delta, flushed) = meter.gain(entry)?;
        // Of two hosts' reports of a stock, the one that was cut later stands.
        let at = if matches!(meter, Meter::Stock(_)) { now } else { since };
        let change = Change { metric: Fingerprint::LEDGER, at, key, delta };
        Some(
            !can_wait
                && self.shared.journal.append(&change, entry.value(), &flushed, &mut self.buffer).is_ok(),
        )
    }

    /// Takes the change of a series of usage that is about to be freed, which only a lost mark leaves.
    /// Every such series ends here, after its last write, so none in progress is mistaken for drift.
    #[inline]
    pub(crate) fn rescue(&mut self, entry: Entry<'_>) {
        if self.meters.get(&entry.table()).is_some_and(|meter| meter.gain(entry).is_some()) {
            let now = self.shared.settings.clock.now();
            match self.post(entry, self.shared.journal.cut_at().unwrap_or(now), now, false) {
                Some(true) => self.shared.note_drift(1, "a change in the zone had lost its mark"),
                _ => {
                    log::error!("usage: a change that had lost its mark found the journal full, and is lost")
                }
            }
        }
    }
}

fn describe(zone: &Zone, stored: &Stored) -> bool {
    zone.table(Role::Stored(stored.clone()).table_name(), 0, TableOptions::default()).is_ok()
}

impl Metrics {
    /// Whether any count or event in the zone has yet to reach the store. This walks the whole zone.
    pub fn has_unflushed_changes(&self) -> Result<bool, Error> {
        let (view, mut found) = (self.zone().view(), false);
        let tables = view.tables()?;
        let sources: FxHashMap<TableId, Source> = (tables.iter().filter_map(Source::of))
            .filter(|source| source.phase != Phase::Off)
            .map(|source| (source.table.id, source))
            .collect();
        let meters: FxHashMap<TableId, Meter> =
            tables.iter().filter_map(|table| Some((table.id, Meter::of(table)?))).collect();
        let journal = tables.iter().find(|table| matches!(Role::of(table), Some(Role::Journal)));
        view.for_each(|entry| {
            let field = |field: Field| entry.value().get(field as usize).map(|word| word.load(Relaxed));
            found |= meters.get(&entry.table()).is_some_and(|meter| meter.gain(entry).is_some());
            found |= match sources.get(&entry.table()) {
                Some(source) => source.gain(entry).is_some(),
                None => {
                    journal.is_some_and(|journal| journal.id == entry.table())
                        && field(Field::Head) < field(Field::Tail)
                }
            };
        })?;
        Ok(found)
    }
}
