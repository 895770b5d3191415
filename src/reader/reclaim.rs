//! The loop that frees expired and deleted series.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use shmeter_shm::{Progress, Reclaimer};

use super::complaints::Complaints;
use super::removed::{Callback, Removals};
use crate::catalogue::Catalogue;
use crate::{Error, Metrics, Removed};

/// The work between two rests. A slice may run a little over, and stays within a millisecond.
const SLICE: Duration = Duration::from_micros(500);
/// The longest sleep, so that beats keep coming and a takeover is prompt.
const DOZE: Duration = Duration::from_millis(200);
/// How long stopping waits for a stalled writer.
const PATIENCE: Duration = Duration::from_millis(100);

/// A reader's reclaim loop, before it starts.
///
/// Any number of processes may run one. One at a time works, and another takes over if it dies.
/// It also logs the errors that writers count, at most one line per metric every 10 seconds.
pub struct Reclaim {
    metrics: Metrics,
    interval: Duration,
    on_removed: Option<Callback>,
}

impl Reclaim {
    /// A loop for the zone of `metrics`.
    pub fn new(metrics: &Metrics) -> Reclaim {
        Reclaim { metrics: metrics.clone(), interval: Duration::from_secs(1), on_removed: None }
    }

    /// An idle series goes within its `expire` plus twice this. The default is a second.
    #[must_use]
    pub fn interval(mut self, interval: Duration) -> Reclaim {
        self.interval = interval;
        self
    }

    /// Hands each expired or deleted series to `callback` once, with its final value.
    ///
    /// Series that go with their whole metric are left out. So are those that a reader had already
    /// taken out of the zone when it was killed.
    #[must_use]
    pub fn on_removed(mut self, callback: impl FnMut(Removed<'_>) + Send + 'static) -> Reclaim {
        self.on_removed = Some(Box::new(callback));
        self
    }

    /// Starts the loop on a thread of its own.
    pub fn spawn(self) -> Result<Reclaiming, Error> {
        let signals = Arc::new(Signals::default());
        let catalogue = Catalogue::read(&self.metrics.zone().view())?;
        let work = Loop {
            complaints: Complaints::new(&self.metrics.errors, &catalogue),
            removals: Removals::new(self.metrics, catalogue, self.on_removed),
            // The tenth that is taken off leaves time for the passes themselves.
            period: self.interval - self.interval / 10,
            signals: signals.clone(),
        };
        let thread = thread::Builder::new().name("reclaim".into()).spawn(move || work.run())?;
        Ok(Reclaiming { signals, thread: Some(thread) })
    }
}

/// A running [`Reclaim`] loop. Dropping this stops it, and waits for that.
#[must_use = "the loop stops when this is dropped"]
pub struct Reclaiming {
    signals: Arc<Signals>,
    thread: Option<JoinHandle<()>>,
}

impl Reclaiming {
    /// A number that goes up several times a second, unless the loop hangs or has panicked.
    pub fn beats(&self) -> u64 {
        self.signals.beats.load(Relaxed)
    }
}

impl Drop for Reclaiming {
    fn drop(&mut self) {
        self.signals.stop.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

#[derive(Default)]
struct Signals {
    stop: AtomicBool,
    beats: AtomicU64,
}

struct Loop {
    removals: Removals,
    complaints: Complaints,
    period: Duration,
    signals: Arc<Signals>,
}

impl Loop {
    fn run(mut self) {
        let Some(mut reclaimer) = self.await_turn() else { return };
        loop {
            let began = Instant::now();
            if !self.pass(&mut reclaimer)
                || !self.rest(self.period.saturating_sub(began.elapsed()).max(SLICE))
            {
                break;
            }
        }
        reclaimer.finish(PATIENCE, |entry| self.removals.note(entry));
        self.removals.publish();
    }

    fn await_turn(&mut self) -> Option<Reclaimer> {
        let mut logged = false;
        loop {
            match self.removals.metrics.zone().reclaimer() {
                Ok(Some(reclaimer)) => return Some(reclaimer),
                Err(error) if !std::mem::replace(&mut logged, true) => log::error!("cannot reclaim: {error}"),
                Ok(None) | Err(_) => {}
            }
            if !self.rest(DOZE) {
                return None;
            }
            // Whoever has the turn logs the errors meanwhile.
            self.removals.refresh();
            self.complaints = Complaints::new(&self.removals.metrics.errors, &self.removals.catalogue);
        }
    }

    /// Returns `false` if told to stop before the end.
    fn pass(&mut self, reclaimer: &mut Reclaimer) -> bool {
        self.removals.refresh();
        let Removals { metrics, catalogue, .. } = &self.removals;
        // Until its older users have gone, a hidden table may yet be declared again.
        for hidden in catalogue.hidden.iter().filter(|hidden| reclaimer.is_established(&hidden.by)) {
            metrics.zone().retire(&hidden.table);
        }
        self.complaints.log_errors(catalogue);
        let mut nap = SLICE;
        loop {
            let progress = reclaimer.slice(SLICE, |entry| self.removals.note(entry));
            self.removals.publish();
            nap = match progress {
                Progress::Done => return true,
                Progress::Waiting => (nap * 2).min(DOZE),
                _ => SLICE,
            };
            if nap == DOZE {
                self.complaints.log_stall(&reclaimer.stalled());
                self.complaints.log_errors(&self.removals.catalogue);
            }
            if !self.rest(nap) {
                return false;
            }
        }
    }

    /// Returns `false` as soon as it is told to stop.
    fn rest(&self, length: Duration) -> bool {
        let began = Instant::now();
        while !self.signals.stop.load(Relaxed) {
            self.signals.beats.fetch_add(1, Relaxed);
            match length.checked_sub(began.elapsed()) {
                Some(left) => thread::park_timeout(left.min(DOZE)),
                None => return true,
            }
        }
        false
    }
}
