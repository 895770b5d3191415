//! Moving what has changed from the series into the journal.
//!
//! A cut takes what was written since the cut before, and gives it that cut's time. Since there is a
//! cut at the end of every window, that is the window in which it was written.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use shmeter_shm::{Entry, Holds, Reclaimer, TableId, TableInfo, TableOptions, Zone};
use smallvec::SmallVec;
use uuid::Uuid;

use super::change::{Change, Delta, Flushed};
use super::journal::{ADVANCING, Field};
use super::shared::{Goal, Shared};
use super::stored::{Fingerprint, Stored, series_key};
use super::tracking::{Phase, Tracking};
use crate::catalogue::{Role, Shape};
use crate::store::Millis;
use crate::value::first_float;
use crate::{Error, Kind, Metrics};

/// A table whose changes are flushed.
struct Source {
    table: TableInfo,
    shape: Shape,
    phase: Phase,
    overflow: bool,
    stored: Stored,
    fingerprint: Fingerprint,
    /// Where each label of `stored` is in the table's keys.
    places: Vec<usize>,
    /// Whether the zone has `stored` for the sender to find.
    is_described: bool,
    /// Whether all its series have been flushed since the store may have lost them. For gauges.
    is_introduced: bool,
}

impl Source {
    fn of(table: &TableInfo) -> Option<Source> {
        let (tracking, role) = (Tracking::of(table)?, Role::of(table)?);
        let shape = role.shape()?.clone();
        let stored = Stored::of_table(table, &shape, tracking);
        Some(Source {
            table: table.clone(),
            phase: tracking.phase,
            overflow: matches!(role, Role::Overflow(_) | Role::ShadowOverflow(_)),
            fingerprint: stored.fingerprint(),
            places: stored.places_in(&shape),
            is_described: false,
            is_introduced: stored.shape.kind != Kind::Gauge,
            stored,
            shape,
        })
    }

    fn has_flushed_words(&self, entry: Entry<'_>) -> bool {
        entry.value().len() > self.shape.words() && self.stored.shape.kind != Kind::Gauge
    }

    /// What a series has gained, or an event that has not been flushed.
    fn gain(&self, entry: Entry<'_>) -> Option<(Delta, Flushed)> {
        if self.shape.kind != Kind::Event {
            return Delta::of(&self.shape, entry.value());
        }
        entry.value().first().filter(|flushed| flushed.load(Relaxed) == 0)?;
        Some((Delta::Event(Uuid::from_slice(&entry.key().last()?.to_vec()).ok()?), [1][..].into()))
    }

    /// Where a gauge stands. A deleted series that has a successor has nothing to say.
    fn level(&self, entry: Entry<'_>, holds: &Holds, zone: &Zone) -> Option<Delta> {
        if entry.is_deleted() {
            let key: Vec<Vec<u8>> = entry.key().map(|value| value.to_vec()).collect();
            let successor = zone.open_table(&self.table).and_then(|table| table.read(&key, |_| ()));
            return successor.is_none().then_some(Delta::Ended);
        }
        let is_held = self.shape.kind == Kind::InFlight;
        Some(Delta::Level(if is_held { holds.on(entry) as f64 } else { first_float(entry.value()) }))
    }

    fn key(&self, entry: Entry<'_>, instance: &str, buffer: &mut Vec<u8>) -> String {
        buffer.clear();
        let append = |value: shmeter_shm::KeyPart<'_>| {
            let start = buffer.len();
            value.append_to(buffer);
            start..buffer.len()
        };
        let spans: SmallVec<[_; 8]> = entry.key().map(append).collect();
        let values =
            self.places.iter().map(|&place| spans.get(place).map_or(&[][..], |span| &buffer[span.clone()]));
        let instance = (self.stored.shape.kind == Kind::Gauge).then_some(instance.as_bytes());
        series_key(values.chain(instance), self.overflow)
    }
}

/// How a cut went.
#[derive(Clone, Copy, Default)]
pub(super) struct Outcome {
    /// Some changes still wait in their series.
    pub(super) is_partial: bool,
    pub(super) events: u64,
}

pub(super) struct Cutter {
    shared: Arc<Shared>,
    /// Every table, with `None` for those that are not flushed.
    sources: FxHashMap<TableId, Option<Source>>,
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
        Cutter { shared, sources: FxHashMap::default(), is_recovered: false, outages: 0, buffer: Vec::new() }
    }

    /// The first end of any metric's window after `time`.
    pub(super) fn next_window_end(&self, time: Millis) -> Millis {
        let lengths = self.sources.values().flatten().map(|source| source.stored.resolution());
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
        if self.sources.values().any(Option::is_some) {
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
            if self.source(entry).is_some_and(|source| source.has_flushed_words(entry)) {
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
        outcome.events += u64::from(is_event && is_taken);
        is_taken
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
        let journal = tables.iter().find(|table| matches!(Role::of(table), Some(Role::Journal)));
        view.for_each(|entry| {
            let field = |field: Field| entry.value().get(field as usize).map(|word| word.load(Relaxed));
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
