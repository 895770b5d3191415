//! The file that keeps the history, which is `PATH.history` for a zone at `PATH`.
//!
//! The file is a small zone of its own. So it is private to its user, is checked before use, and holds no lock.
//! It has these tables:
//!
//! ```text
//! fine     a ring of points, one for every 10 seconds of the last hour
//! coarse   a ring of points, one for every 5 minutes of the last 24 hours
//! backups  for each of those two rings, a copy of the point that was written last
//! events   a ring of the latest events
//! header   one record: how many events there have been, and when traffic and faults were last recorded
//! ```
//!
//! The master adds the events about its workers. The reader that flushes the zone writes everything else.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use shmeter::shm::{self, Create, InsertError, Table, TableOptions, Zone};

use super::points;
use super::ring::{Ring, Shrink};
use crate::admin::api_types::faults::CurrentFault;
use crate::admin::api_types::history::{Event, EventKind, History, Point};
use crate::admin::time::now_unix_millis;

/// How far back the history reaches.
pub(in crate::admin) const MAX_RANGE: Duration = Duration::from_secs(24 * 3600);
const FINE_RANGE: Duration = Duration::from_secs(3600);
const FINE_STEP_MS: u64 = 10_000;
const COARSE_STEP_MS: u64 = 300_000;

const FILE_SIZE: u64 = 1 << 20;
const POINT_WORDS: usize = 104;
const EVENT_WORDS: usize = 72;
const EVENT_SLOTS: u64 = 128;

const HEADER_WORDS: usize = 2;
const EVENT_COUNT_WORD: usize = 0;
const RECORDED_AT_WORD: usize = 1;

/// A restart or a fault that recurs within this time extends its event, so that flapping does not fill the ring.
const RECURRENCE_MS: u64 = 15_000;
/// No more than this many faults are recorded at a time, so that they leave room for the other events.
const MAX_RECORDED_FAULTS: usize = 16;

/// Why the history file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    /// The file cannot be opened or created.
    #[error(transparent)]
    Open(#[from] shm::Error),
    /// The file has no room for its tables.
    #[error("the history file is full")]
    Full(#[from] InsertError),
}

/// An open history file.
pub struct HistoryFile {
    zone: Zone,
    fine: Steps,
    coarse: Steps,
    events: Ring<Event>,
    header: Table,
}

/// A ring of points. A point's number is its start divided by `step_ms`.
///
/// A point is rewritten for each sample, and a kill during that would lose all of the point's earlier samples. So
/// each point is written to `backup` first. At any moment, at least one of the two copies is whole.
struct Steps {
    step_ms: u64,
    ring: Ring<Point>,
    /// A ring of one slot.
    backup: Ring<Point>,
}

impl Steps {
    fn open(zone: &Zone, name: &str, step_ms: u64, range: Duration) -> Result<Steps, InsertError> {
        // The extra slot is for the step that is in progress.
        let slot_count = range.as_millis() as u64 / step_ms + 1;
        let ring = Ring::open(zone, name, slot_count, POINT_WORDS)?;
        let backup = Ring::open(zone, &format!("backup of {name}"), 1, POINT_WORDS)?;
        Ok(Steps { step_ms, ring, backup })
    }

    fn read(&self, number: u64) -> Option<Point> {
        self.ring.read(number).or_else(|| self.backup.read(number))
    }

    fn add(&self, part: &Point) {
        self.restore_backup();
        let number = part.time_ms / self.step_ms;
        let mut total = self.ring.read(number).unwrap_or_default();
        total.time_ms = number * self.step_ms;
        points::add(&mut total, part);
        self.backup.write(number, total.clone());
        self.ring.write(number, total);
    }

    /// Finishes the write of a killed process, if that has left the backup as the only whole copy of its point.
    fn restore_backup(&self) {
        if let Some(number) = self.backup.number_in_first_slot()
            && self.ring.read(number).is_none()
            && let Some(point) = self.backup.read(number)
        {
            self.ring.write(number, point);
        }
    }
}

impl HistoryFile {
    /// Opens the history of the zone at `zone_path`, creating the file if necessary.
    pub fn open(zone_path: &Path) -> Result<HistoryFile, HistoryError> {
        let mut path = PathBuf::from(zone_path);
        path.as_mut_os_string().push(".history");
        let zone = Zone::open(&path, FILE_SIZE)?;
        // Two versions share the file during an upgrade, so a new layout needs new names.
        Ok(HistoryFile {
            fine: Steps::open(&zone, "fine 1", FINE_STEP_MS, FINE_RANGE)?,
            coarse: Steps::open(&zone, "coarse 1", COARSE_STEP_MS, MAX_RANGE)?,
            events: Ring::open(&zone, "events 1", EVENT_SLOTS, EVENT_WORDS)?,
            header: zone.table("header 1", HEADER_WORDS, TableOptions::default())?,
            zone,
        })
    }

    /// Returns a descriptor of the file, with which a master that is root gives the file to the workers' user.
    pub fn descriptor(&self) -> Result<OwnedFd, HistoryError> {
        Ok(self.zone.share()?)
    }

    /// Records that something has just happened to the instance.
    pub fn record_event(&self, kind: EventKind) {
        self.record_event_at(kind, now_unix_millis());
    }

    fn record_event_at(&self, kind: EventKind, time_ms: u64) {
        let is_restart = matches!(kind, EventKind::WriterRestart | EventKind::ReaderRestart);
        let mut recent = self.recent_events(time_ms).into_iter();
        match recent.find(|(_, event)| is_restart && event.kind == kind) {
            Some((number, event)) => self.events.write(number, Event { end_ms: time_ms, ..event }),
            None => self.append(Event { kind, time_ms, end_ms: time_ms, fault: None }),
        }
    }

    /// Records what a reader has found at `time_ms`: the traffic since it last looked, and the current faults.
    pub(in crate::admin) fn record_sample(
        &self,
        time_ms: u64,
        traffic: Option<&Point>,
        faults: &[CurrentFault],
    ) {
        if let Some(point) = traffic {
            self.fine.add(point);
            self.coarse.add(point);
        }

        let recent = self.recent_events(time_ms);
        for fault in faults.iter().take(MAX_RECORDED_FAULTS) {
            let event = Event {
                kind: EventKind::Fault,
                time_ms: fault.since_ms,
                end_ms: time_ms,
                fault: Some(fault.clone()),
            };
            match recent.iter().find(|(_, event)| event.is_about(fault)) {
                Some(&(number, _)) => self.events.write(number, event),
                None => self.append(event),
            }
        }
        self.with_header_word(RECORDED_AT_WORD, |word| word.store(time_ms, Relaxed));
    }

    /// Returns the time of the latest sample, or 0 if there has been none.
    pub(in crate::admin) fn last_sample_ms(&self) -> u64 {
        self.with_header_word(RECORDED_AT_WORD, |word| word.load(Relaxed)).unwrap_or(0)
    }

    /// Returns the points and the events of the `range` that ends at `time_ms`.
    pub(in crate::admin) fn read(&self, time_ms: u64, range: Duration) -> History {
        let steps = if range <= FINE_RANGE { &self.fine } else { &self.coarse };
        let from_ms = time_ms.saturating_sub(range.min(MAX_RANGE).as_millis() as u64);
        let numbers = from_ms / steps.step_ms..=time_ms / steps.step_ms;

        let mut events: Vec<Event> = self.all_events().into_iter().map(|(_, event)| event).collect();
        events.retain(|event| event.end_ms >= from_ms && event.time_ms <= time_ms);
        events.sort_by_key(|event| event.time_ms);
        History {
            from_ms,
            time_ms,
            step_ms: steps.step_ms,
            points: numbers.filter_map(|number| steps.read(number)).collect(),
            events,
        }
    }

    /// Returns the events since the instance last started, each with its number, oldest first.
    pub(in crate::admin) fn events_of_this_run(&self) -> Vec<(u64, Event)> {
        let mut events = self.all_events();
        let start = events.iter().rposition(|(_, event)| event.kind == EventKind::Start);
        events.split_off(start.unwrap_or(0))
    }

    /// Returns the events that a recurrence at `time_ms` would extend, each with its number.
    fn recent_events(&self, time_ms: u64) -> Vec<(u64, Event)> {
        let mut events = self.events_of_this_run();
        events.retain(|(_, event)| event.is_recent(time_ms));
        events
    }

    fn all_events(&self) -> Vec<(u64, Event)> {
        let count = self.with_header_word(EVENT_COUNT_WORD, |word| word.load(Relaxed)).unwrap_or(0);
        let numbers = count.saturating_sub(EVENT_SLOTS)..count;
        numbers.filter_map(|number| Some((number, self.events.read(number)?))).collect()
    }

    fn append(&self, event: Event) {
        // Taking the number atomically gives each process a slot of its own.
        if let Some(number) = self.with_header_word(EVENT_COUNT_WORD, |word| word.fetch_add(1, Relaxed)) {
            self.events.write(number, event);
        }
    }

    /// Calls `access` on a word of the header. Returns `None` only if the file is damaged.
    fn with_header_word<R>(&self, index: usize, access: impl FnOnce(&AtomicU64) -> R) -> Option<R> {
        self.header.upsert(&["header"], Create::default(), |words, _| words.get(index).map(access)).ok()?
    }
}

impl Event {
    /// Returns whether a recurrence at `time_ms` would extend this event.
    pub(in crate::admin) fn is_recent(&self, time_ms: u64) -> bool {
        self.end_ms.abs_diff(time_ms) <= RECURRENCE_MS
    }

    /// Returns whether this is the event of `fault`.
    pub(in crate::admin) fn is_about(&self, fault: &CurrentFault) -> bool {
        self.fault.as_ref().is_some_and(|recorded| recorded.is_same_as(fault))
    }
}

impl Shrink for Event {
    fn shrink(&mut self) -> bool {
        // Only a summary is ever too long, as when it quotes an error. The ellipsis takes 3 bytes itself.
        const CUT_CHARACTERS: usize = 16;
        let Some(fault) = &mut self.fault else { return false };
        let Some((end, _)) = fault.summary.char_indices().nth_back(CUT_CHARACTERS) else { return false };
        fault.summary.truncate(end);
        fault.summary.push('…');
        true
    }
}

#[cfg(test)]
mod campaign;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admin::api_types::history::FailingRoute;

    /// The start of both a fine and a coarse step.
    const START_MS: u64 = 1_800_000_000_000;

    fn open(folder: &tempfile::TempDir) -> HistoryFile {
        HistoryFile::open(&folder.path().join("zone")).unwrap()
    }

    fn record_requests(file: &HistoryFile, time_ms: u64, requests: u64) {
        file.record_sample(time_ms, Some(&Point { time_ms, requests, ..Point::default() }), &[]);
    }

    fn record_fault(file: &HistoryFile, since_ms: u64, time_ms: u64, summary: &str) {
        let fault = CurrentFault { since_ms, ..CurrentFault::error("test", summary, "Mend it.") };
        file.record_sample(time_ms, None, &[fault]);
    }

    #[test]
    fn a_step_without_samples_is_left_out_and_the_rest_outlives_the_process() {
        let folder = tempfile::tempdir().unwrap();
        for (seconds, requests) in [(1, 1), (2, 2), (11, 0), (31, 5)] {
            record_requests(&open(&folder), START_MS + seconds * 1000, requests);
        }
        let requests_by_second = |range| {
            let points = open(&folder).read(START_MS + 35_000, range).points;
            points.iter().map(|point| ((point.time_ms - START_MS) / 1000, point.requests)).collect::<Vec<_>>()
        };
        assert_eq!(requests_by_second(FINE_RANGE), [(0, 3), (10, 0), (30, 5)]);
        assert_eq!(requests_by_second(MAX_RANGE), [(0, 8)]);
        assert_eq!(requests_by_second(Duration::from_secs(5)), [(30, 5)]);
    }

    #[test]
    fn the_file_holds_a_whole_day_of_the_largest_entries_and_no_more() {
        let folder = tempfile::tempdir().unwrap();
        let file = open(&folder);
        let route =
            |index| FailingRoute { host: String::new(), route: format!("{index:0200}"), server_errors: 1 };
        let mut point =
            Point { requests: 7, failing_routes: (0..5).map(route).collect(), ..Point::default() };
        let end_ms = START_MS + 30 * 3_600_000;
        // Every coarse step gets a sample, and so does every fine step of the last hour.
        let last_hour_ms = end_ms - 3_600_000;
        let early_times = (START_MS..last_hour_ms).step_by(COARSE_STEP_MS as usize);
        for time_ms in early_times.chain((last_hour_ms..=end_ms).step_by(FINE_STEP_MS as usize)) {
            point.time_ms = time_ms;
            file.record_sample(time_ms, Some(&point), &[]);
        }
        for count in (0..2 * EVENT_SLOTS).rev() {
            let time_ms = end_ms - count * 60_000;
            record_fault(&file, time_ms, time_ms, &"é".repeat(400));
        }

        let day = file.read(end_ms, MAX_RANGE);
        let hour = file.read(end_ms, FINE_RANGE);
        assert_eq!((day.points.len(), hour.points.len(), day.events.len()), (289, 361, 128));
        assert!(hour.points.iter().all(|point| point.requests == 7 && point.failing_routes.len() == 3));
        assert!(day.events[0].fault.as_ref().unwrap().summary.ends_with("é…"));
        assert_eq!(folder.path().join("zone.history").metadata().unwrap().len(), FILE_SIZE);
    }

    #[test]
    fn what_recurs_at_once_extends_its_event_but_each_reload_is_an_event() {
        let folder = tempfile::tempdir().unwrap();
        let file = open(&folder);
        for time_ms in [1000, 2000, 60_000] {
            file.record_event_at(EventKind::WriterRestart, time_ms);
        }
        for time_ms in [61_000, 62_000] {
            file.record_event_at(EventKind::Reload, time_ms);
        }
        for time_ms in [70_000, 80_000, 90_000] {
            record_fault(&file, 70_000, time_ms, "It is broken.");
        }
        let events = file.read(100_000, FINE_RANGE).events;
        let spans: Vec<_> = events.iter().map(|event| (event.time_ms / 1000, event.end_ms / 1000)).collect();
        assert_eq!(spans, [(1, 2), (60, 60), (61, 61), (62, 62), (70, 90)]);
    }

    #[test]
    fn a_point_that_a_killed_reader_left_half_written_keeps_its_samples() {
        let folder = tempfile::tempdir().unwrap();
        let file = open(&folder);
        record_requests(&file, START_MS, 7);
        let fine_ring = file.zone.table("fine 1", POINT_WORDS, TableOptions::default()).unwrap();
        fine_ring.for_each(|slot| slot.value()[POINT_WORDS - 1].store(1, Relaxed));

        let requests = || {
            let points = file.read(START_MS + FINE_STEP_MS, FINE_RANGE).points;
            points.iter().map(|point| point.requests).collect::<Vec<_>>()
        };
        assert_eq!(requests(), [7]);
        record_requests(&file, START_MS + FINE_STEP_MS, 1);
        assert_eq!(requests(), [7, 1]);
    }

    /// The file outlives an upgrade, and postcard stores no field names.
    #[test]
    fn the_stored_form_of_points_and_events_does_not_change() {
        let point = Point {
            time_ms: 1,
            covered_ms: 2,
            requests: 3,
            client_errors: 4,
            server_errors: 5,
            received_bytes: 6,
            sent_bytes: 7,
            seconds: 0.0,
            bounds: vec![0.0],
            buckets: vec![8, 9],
            failing_routes: vec![FailingRoute { host: "h".into(), route: "r".into(), server_errors: 5 }],
        };
        let expected =
            b"\x01\x02\x03\x04\x05\x06\x07\0\0\0\0\0\0\0\0\x01\0\0\0\0\x02\x08\x09\x01\x01h\x01r\x05";
        assert_eq!(postcard::to_stdvec(&point).unwrap(), expected);

        let fault = CurrentFault::warning("k", "s", "a").about("b");
        let event = Event { kind: EventKind::Fault, time_ms: 1, end_ms: 2, fault: Some(fault) };
        assert_eq!(postcard::to_stdvec(&event).unwrap(), b"\x06\x01\x02\x01\x01k\x01b\x01\x01s\x01a\0\0");
    }
}
