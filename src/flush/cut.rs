//! Moving what has changed from the series into the journal.
//!
//! A cut takes what was written since the cut before, and gives it that cut's time. Since there is a
//! cut at the end of every window, that is the window in which it was written.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use shmeter_shm::{Entry, Holds, Reclaimer, TableId, TableInfo};

use super::change::{Change, Flushed};
use super::descriptions::Descriptions;
use super::journal::ADVANCING;
use super::marks::Marks;
use super::shared::{Goal, Shared};
use super::source::Source;
use crate::format::description::Description;
use crate::format::journal::HeaderWord;
use crate::format::meter::Meter;
use crate::format::store_schema::Fingerprint;
use crate::format::table_kind::TableKind;
use crate::format::tracking::FlushPhase;
use crate::metrics::labels::label_values;
use crate::store::Millis;
use crate::store::ledger::{DAY, Day};
use crate::util::throttle::Throttle;
use crate::{Error, Kind, Metrics};

const OVERLOAD: Duration = Duration::from_secs(30);

/// How a cut went.
#[derive(Clone, Copy, Default)]
pub(crate) struct Outcome {
    /// Some changes still wait in their series.
    pub(crate) is_partial: bool,
    /// How many of those that were taken only pass through the zone: events and usage.
    pub(crate) fleeting: u64,
}

pub(crate) struct Cutter {
    shared: Arc<Shared>,
    /// Every table, with `None` for those that are not flushed.
    sources: FxHashMap<TableId, Option<Source>>,
    meters: FxHashMap<TableId, Meter>,
    descriptions: Descriptions,
    /// Whether the store is one that has never heard from this zone.
    pub(crate) is_store_new: bool,
    short_since: Option<Instant>,
    told_of_overload: Throttle,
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
    pub(crate) fn new(shared: Arc<Shared>) -> Cutter {
        Cutter {
            shared,
            sources: FxHashMap::default(),
            meters: FxHashMap::default(),
            descriptions: Descriptions::default(),
            is_store_new: false,
            short_since: None,
            told_of_overload: Throttle::default(),
            is_recovered: false,
            outages: 0,
            buffer: Vec::new(),
        }
    }

    /// The first end of any metric's window after `time`.
    pub(crate) fn next_window_end(&self, time: Millis) -> Millis {
        let lengths = self.sources.values().flatten().map(|source| source.stored.resolution()).chain([DAY]);
        let ends = lengths.filter(|length| !length.is_zero()).map(|length| time.floor(length).plus(length));
        ends.min().unwrap_or(Millis::MAX)
    }

    pub(crate) fn cut(&mut self, reclaimer: &mut Reclaimer, now: Millis) -> Result<Outcome, Error> {
        let shared = self.shared.clone();
        let (journal, view) = (&shared.journal, shared.metrics.zone().view());
        let (asked, tables) = (journal.get(HeaderWord::FlushesRequested), view.tables()?);
        let (outages, is_down) = shared.progress(|progress| (progress.outages, progress.error.is_some()));
        self.refresh(&tables, outages);
        if !std::mem::replace(&mut self.is_recovered, true) {
            self.recover(reclaimer);
        }
        self.introduce_gauges(reclaimer)?;

        let mut outcome = Outcome::default();
        if !self.meters.is_empty() || self.sources.values().any(Option::is_some) {
            let since = journal.cut_at().unwrap_or(now);
            let is_thrifty = is_down && journal.backlog() > journal.capacity / 4;
            let occasion = Occasion { since, now, holds: view.holds()?, is_thrifty };
            reclaimer.take_changed(|entry| self.take(entry, &occasion, &mut outcome));
        }
        journal.set_cut_at(Some(now));
        if !outcome.is_partial {
            self.sources
                .values_mut()
                .flatten()
                .for_each(|source| source.note_whole_cut(shared.metrics.zone()));
        }
        let used =
            self.sources.values().flatten().filter(|source| !source.is_over).map(|source| source.fingerprint);
        self.descriptions.tidy(&shared, &tables, &used.collect(), now);

        let is_whole = !outcome.is_partial;
        let has_goal = self.is_overloaded(!is_whole && !is_down) || is_whole;
        shared.note_cut(asked, has_goal.then(|| Goal { time: now, tail: journal.tail(), asked, is_whole }));
        Ok(outcome)
    }

    /// Whether cuts have long been short of room, though the store is up. Shipping then goes on regardless.
    fn is_overloaded(&mut self, is_short: bool) -> bool {
        self.short_since = is_short.then(|| self.short_since.unwrap_or_else(Instant::now));
        let is_overloaded = self.short_since.is_some_and(|since| since.elapsed() > OVERLOAD);
        if is_overloaded && self.told_of_overload.allow() {
            log::warn!(
                "changes come faster than the journal takes them, so they are late; raise the shm_zone size"
            );
        }
        is_overloaded
    }

    fn refresh(&mut self, tables: &[TableInfo], outages: u64) {
        let has_come_back = std::mem::replace(&mut self.outages, outages) != outages;
        let mut old = std::mem::take(&mut self.sources);
        self.meters =
            tables.iter().filter_map(|table| Some((table.id, TableKind::meter_of(table)?))).collect();
        for table in tables {
            let is_same = |Source { table: old, .. }: &Source| {
                (&old.name, old.tracking, old.expire, old.retired)
                    == (&table.name, table.tracking, table.expire, table.retired)
            };
            let mut source =
                old.remove(&table.id).flatten().filter(is_same).or_else(|| self.meet(table, tables));
            // The store may have come back empty.
            if let Some(source) =
                source.as_mut().filter(|source| has_come_back && source.stored.shape.kind == Kind::Gauge)
            {
                source.is_introduced &= table.expire.is_some();
            }
            self.sources.insert(table.id, source);
        }
        self.is_store_new = false;
    }

    /// Flushing a level again puts off its expiry, so that is done only if the store cannot have it.
    fn meet(&self, table: &TableInfo, tables: &[TableInfo]) -> Option<Source> {
        let mut source = Source::of(table)?;
        let is_known = || {
            self.descriptions.has(tables, &Description::new(&source.stored, &self.shared.settings.instance))
        };
        source.is_introduced =
            source.is_introduced || table.expire.is_some() && !self.is_store_new && is_known();
        Some(source)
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
    fn introduce_gauges(&mut self, reclaimer: &mut Reclaimer) -> Result<(), Error> {
        let is_new = |source: &Source| !source.is_introduced;
        if self.sources.values().flatten().any(is_new) {
            self.shared.metrics.zone().view().for_each(|entry| {
                if self.source(entry).is_some_and(is_new) {
                    reclaimer.offer_again(entry);
                }
            })?;
            self.sources.values_mut().flatten().for_each(|source| source.is_introduced = true);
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
        if source.phase == FlushPhase::Off {
            for (word, new) in words.iter().rev().zip(flushed.iter().rev().enumerate()) {
                word.store(if new.0 == 0 { new.1 & !ADVANCING } else { *new.1 }, Release);
            }
            delta.clear_extremes(words);
            return true;
        }

        let Occasion { since, now, is_thrifty, .. } = *occasion;
        let is_event = source.shape.kind == Kind::Event;
        let can_wait =
            is_thrifty && !is_event && source.stored.window_start(since) == source.stored.window_start(now);
        source.is_described =
            source.is_described || Description::new(&source.stored, &settings.instance).write(&self.shared);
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
            let is_wanted = self.shared.usage.as_ref().is_some_and(|usage| usage.marks.is_some());
            let waits = is_wanted && Marks::pending_in(entry.value()).is_some();
            self.shared
                .progress(|progress| progress.stale.extend(waits.then(|| label_values(entry).collect())));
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

impl Metrics {
    /// Whether any count or event in the zone has yet to reach the store. This walks the whole zone.
    pub fn has_unflushed_changes(&self) -> Result<bool, Error> {
        let (view, mut found) = (self.zone().view(), false);
        let tables = view.tables()?;
        let sources: FxHashMap<TableId, Source> = (tables.iter().filter_map(Source::of))
            .filter(|source| source.phase != FlushPhase::Off)
            .map(|source| (source.table.id, source))
            .collect();
        let meters: FxHashMap<TableId, Meter> =
            tables.iter().filter_map(|table| Some((table.id, TableKind::meter_of(table)?))).collect();
        let journal =
            tables.iter().find(|table| matches!(TableKind::from_table(table), Some(TableKind::Journal)));
        view.for_each(|entry| {
            let field = |field: HeaderWord| entry.value().get(field as usize).map(|word| word.load(Relaxed));
            found |= meters.get(&entry.table()).is_some_and(|meter| meter.gain(entry).is_some());
            found |= match sources.get(&entry.table()) {
                Some(source) => source.gain(entry).is_some(),
                None => {
                    journal.is_some_and(|journal| journal.id == entry.table())
                        && field(HeaderWord::Head) < field(HeaderWord::Tail)
                }
            };
        })?;
        Ok(found)
    }
}
