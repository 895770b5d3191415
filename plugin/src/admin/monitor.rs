//! Watches the instance: works out its current faults, and records its history.
//!
//! Every reader *samples* the instance about once a second, by taking a snapshot of the zone (the shared-memory
//! file that holds the metrics). Only the *active* reader, the one that flushes the zone, writes its samples to
//! the history file. That reader alone knows some faults, such as a failing sink, so any other reader adds
//! the faults of the latest sample in the file to those that it finds itself.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shmeter::Metrics;
use shmeter::shm::ChainIndex;
use tokio::sync::watch;

use super::api_types::faults::CurrentFault;
use super::api_types::history::Event;
use super::faults::{self, Evidence, RecentIncreases};
use super::history::{HistoryError, HistoryFile, points};
use super::snapshot::ZoneSnapshot;
use super::store_reader::CurrentFlush;
use super::workers::WorkerList;
use crate::config::Conf;

/// The time between samples is this many times that of a walk of the zone, within the two limits below. So
/// sampling takes about 1% of a core or less, unless the zone is very large.
const INTERVAL_PER_WALK_TIME: u32 = 100;
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(5);
/// If two samples are further apart than this, as when the reader was stopped, it is unknown when the requests
/// between them came. The history then has a gap.
const MAX_COVERED_MS: u64 = 10_000;

/// The faults and the history of an instance, as one reader sees them.
pub(super) struct Monitor {
    conf: &'static Conf,
    workers: watch::Receiver<WorkerList>,
    flush: CurrentFlush,
    /// A reader serves without a history if the file cannot be opened.
    pub(super) history: Result<HistoryFile, HistoryError>,
    recent_increases: Mutex<RecentIncreases>,
    /// The snapshot from which the next point of the history is measured.
    previous: Mutex<Arc<ZoneSnapshot>>,
    /// Where in the zone the built-in metrics' series are, which saves most samples a walk of the whole zone.
    builtin_index: Mutex<ChainIndex>,
}

impl Monitor {
    /// Creates a monitor that measures every change from `first_snapshot`.
    pub(super) fn new(
        conf: &'static Conf,
        workers: watch::Receiver<WorkerList>,
        flush: CurrentFlush,
        first_snapshot: ZoneSnapshot,
    ) -> Monitor {
        let history = HistoryFile::open(&conf.zone.path);
        if let Err(error) = &history {
            log::warn!("no history is kept for the status page: {error}");
        }
        let mut recent_increases = RecentIncreases::default();
        recent_increases.observe(&first_snapshot);
        Monitor {
            conf,
            workers,
            flush,
            history,
            recent_increases: Mutex::new(recent_increases),
            previous: Mutex::new(Arc::new(first_snapshot)),
            builtin_index: Mutex::default(),
        }
    }

    /// Returns how long to wait before the next sample.
    pub(super) fn interval(&self) -> Duration {
        (self.previous.lock().walk_time * INTERVAL_PER_WALK_TIME).clamp(MIN_INTERVAL, MAX_INTERVAL)
    }

    /// Takes a snapshot of the zone, and adds to the history if this is the active reader.
    pub(super) fn sample(&self, metrics: &Metrics) -> Result<(), shmeter::Error> {
        let snapshot =
            ZoneSnapshot::take_with_index(metrics, &self.conf.metrics, &mut self.builtin_index.lock())?;
        self.record(Arc::new(snapshot));
        Ok(())
    }

    fn record(&self, snapshot: Arc<ZoneSnapshot>) {
        let faults = self.own_faults(&snapshot);
        let Ok(history) = &self.history else { return };
        let previous = self.previous.lock().clone();
        // Another reader may have recorded a part of the time since the previous sample, as during a reload.
        let is_recorded = (previous.time_ms + 1..=snapshot.time_ms).contains(&history.last_sample_ms());
        let is_active = self.flush.get().is_active();
        // While no reader records, the previous snapshot is kept, so that this reader can catch up if it takes over.
        if is_active || is_recorded {
            *self.previous.lock() = snapshot.clone();
        }
        if !is_active {
            return;
        }
        let traffic = points::between(&previous, &snapshot);
        let traffic =
            traffic.filter(|point| !is_recorded && (1..=MAX_COVERED_MS).contains(&point.covered_ms));
        history.record_sample(snapshot.time_ms, traffic.as_ref(), &faults);
    }

    /// Returns the current faults, the most severe first.
    pub(super) fn faults(&self, snapshot: &ZoneSnapshot) -> Vec<CurrentFault> {
        let mut faults = self.own_faults(snapshot);
        if !self.flush.get().is_active() {
            for fault in self.faults_of_active_reader(snapshot.time_ms) {
                faults.retain(|own| !own.is_same_as(&fault));
                faults.push(fault);
            }
            faults.sort_by_key(|fault| fault.severity);
        }
        faults
    }

    /// Returns the faults that this reader can see, the most severe first.
    fn own_faults(&self, snapshot: &ZoneSnapshot) -> Vec<CurrentFault> {
        let history = self.history.as_ref();
        let numbered_events = history.map(HistoryFile::events_of_this_run).unwrap_or_default();
        let events: Vec<Event> = numbered_events.into_iter().map(|(_, event)| event).collect();
        let workers = self.workers.borrow().clone();
        let flush = self.flush.get().status();

        let mut recent_increases = self.recent_increases.lock();
        recent_increases.observe(snapshot);
        let mut faults = faults::find(&Evidence {
            conf: self.conf,
            snapshot,
            workers: &workers,
            flush: &flush,
            events: &events,
            recent_increases: &recent_increases,
        });
        drop(recent_increases);

        if let Err(error) = history {
            let advice = "Let the workers' user reach the zone's folder, make room there, and reload.";
            faults.push(CurrentFault::warning("no_history", format!("No history is kept: {error}"), advice));
        }
        for fault in &mut faults {
            let event =
                events.iter().rfind(|event| event.is_about(fault) && event.is_recent(snapshot.time_ms));
            fault.since_ms = event.map_or(snapshot.time_ms, |event| event.time_ms);
        }
        faults.sort_by_key(|fault| fault.severity);
        faults
    }

    /// Returns the faults of the latest sample in the history, if that sample is recent at `time_ms`.
    fn faults_of_active_reader(&self, time_ms: u64) -> Vec<CurrentFault> {
        let Ok(history) = &self.history else { return Vec::new() };
        let last_sample_ms = history.last_sample_ms();
        let events = history.events_of_this_run().into_iter().map(|(_, event)| event);
        let current = events.filter(|event| event.end_ms >= last_sample_ms && event.is_recent(time_ms));
        current.filter_map(|event| event.fault).collect()
    }
}
