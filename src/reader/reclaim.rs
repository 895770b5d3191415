//! The loop that frees expired and deleted series, and makes the flush's cuts in between.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use shmeter_shm::{Progress, Reclaimer};

use super::complaints::Complaints;
use super::duty::{Duty, Ending};
use super::removed::{Callback, Removals};
use crate::format::catalogue::Catalogue;
use crate::{Error, Flush, FlushHandle, Metrics, Removed};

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
    flush: Option<Flush>,
}

impl Reclaim {
    /// A loop for the zone of `metrics`.
    pub fn new(metrics: &Metrics) -> Reclaim {
        Reclaim { metrics: metrics.clone(), interval: Duration::from_secs(1), on_removed: None, flush: None }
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

    /// Also flushes, whenever this loop is the one that works. Without a flush, the series of
    /// flushed metrics never expire, as their changes wait in them.
    #[must_use]
    pub fn flush(mut self, flush: Flush) -> Reclaim {
        self.flush = Some(flush);
        self
    }

    /// Starts the loop on a thread of its own.
    pub fn spawn(self) -> Result<ReclaimHandle, Error> {
        let signals = Arc::new(Signals::default());
        let duty = self.flush.map(|flush| Duty::new(flush, &self.metrics)).transpose()?;
        let flushing = duty.as_ref().map(Duty::handle);
        let catalogue = Catalogue::read(&self.metrics.zone().view())?;
        let work = Loop {
            complaints: Complaints::new(&self.metrics.errors, &catalogue),
            removals: Removals::new(self.metrics, catalogue, self.on_removed),
            duty,
            // The tenth that is taken off leaves time for the passes themselves.
            period: self.interval - self.interval / 10,
            signals: signals.clone(),
        };
        let thread = thread::Builder::new().name("reclaim".into()).spawn(move || work.run())?;
        Ok(ReclaimHandle { signals, flushing, thread: Some(thread) })
    }
}

/// A running [`Reclaim`] loop. Dropping this does as [`ReclaimHandle::finish`] does, and logs any error.
#[must_use = "the loop stops when this is dropped"]
pub struct ReclaimHandle {
    signals: Arc<Signals>,
    flushing: Option<FlushHandle>,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

impl ReclaimHandle {
    /// A number that goes up several times a second, unless the loop hangs or has panicked.
    pub fn beats(&self) -> u64 {
        self.signals.beats.load(Relaxed)
    }

    /// A handle on its flush, if it has one.
    pub fn flushing(&self) -> Option<&FlushHandle> {
        self.flushing.as_ref()
    }

    /// Stops the loop after a last flush, and ships all that is in a store that is not durable.
    ///
    /// This gives up once the store fails, or it or the sink stalls for some seconds. What has not been
    /// flushed waits in the zone: see [`Metrics::has_unflushed_changes`].
    /// An error means that rows are lost.
    pub fn finish(mut self) -> Result<(), Error> {
        self.stop(Ending::Finish)
    }

    /// Stops the loop so that another can go on. See [`Flush::hand_over_through`].
    pub fn hand_over(mut self) -> Result<(), Error> {
        self.stop(Ending::HandOver)
    }

    fn stop(&mut self, ending: Ending) -> Result<(), Error> {
        let Some(thread) = self.thread.take() else { return Ok(()) };
        self.signals.ending.get_or_init(|| ending);
        thread.thread().unpark();
        thread.join().unwrap_or(Ok(()))
    }
}

impl Drop for ReclaimHandle {
    fn drop(&mut self) {
        if let Err(error) = self.stop(Ending::Finish) {
            log::error!("{error}");
        }
    }
}

#[derive(Default)]
struct Signals {
    ending: OnceLock<Ending>,
    beats: AtomicU64,
}

struct Loop {
    removals: Removals,
    complaints: Complaints,
    duty: Option<Duty>,
    period: Duration,
    signals: Arc<Signals>,
}

impl Loop {
    fn run(mut self) -> Result<(), Error> {
        let Some(mut reclaimer) = self.await_turn() else { return Ok(()) };
        let beats = &self.signals.beats;
        self.duty.iter_mut().for_each(|duty| duty.begin(|| _ = beats.fetch_add(1, Relaxed)));
        loop {
            let began = Instant::now();
            if !self.pass(&mut reclaimer)
                || !self.rest(&mut reclaimer, self.period.saturating_sub(began.elapsed()).max(SLICE))
            {
                break;
            }
        }
        let Loop { duty, mut removals, signals, .. } = self;
        let ended = duty.zip(signals.ending.get()).map_or(Ok(()), |(duty, &ending)| {
            duty.end(ending, &mut reclaimer, |reclaimer| {
                removals.refresh();
                reclaimer.pass(PATIENCE, |entry| removals.note(entry));
            })
        });
        reclaimer.finish(PATIENCE, |entry| removals.note(entry));
        removals.publish();
        ended
    }

    fn await_turn(&mut self) -> Option<Reclaimer> {
        let (mut logged, mut told_to_stop) = (false, None);
        loop {
            let ending = self.signals.ending.get();
            let patience = ending.map(|&ending| self.duty.as_ref()?.patience_for_turn(ending));
            if patience == Some(None) {
                return None;
            }
            match self.removals.metrics.zone().reclaimer() {
                Ok(Some(reclaimer)) => return Some(reclaimer),
                Err(error) if !std::mem::replace(&mut logged, true) => log::error!("cannot reclaim: {error}"),
                Ok(None) | Err(_) => {}
            }
            if patience
                .flatten()
                .is_some_and(|most| told_to_stop.get_or_insert_with(Instant::now).elapsed() >= most)
            {
                return None;
            }
            self.doze(if ending.is_some() { SLICE * 10 } else { DOZE });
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
        for hidden in catalogue.superseded.iter().filter(|hidden| reclaimer.is_established(&hidden.by)) {
            metrics.zone().retire(&hidden.table);
        }
        self.complaints.log_errors(catalogue);
        let mut nap = SLICE;
        loop {
            let progress = reclaimer.slice(SLICE, |entry| {
                self.duty.iter_mut().for_each(|duty| duty.note_removed(entry));
                self.removals.note(entry);
            });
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
            if !self.rest(reclaimer, nap) {
                return false;
            }
        }
    }

    /// Makes the cuts that fall due meanwhile. Returns `false` as soon as it is told to stop.
    fn rest(&mut self, reclaimer: &mut Reclaimer, length: Duration) -> bool {
        let began = Instant::now();
        while self.signals.ending.get().is_none() {
            let (next_cut, longest) = self
                .duty
                .as_mut()
                .map_or((DOZE, length), |duty| (duty.cut_if_due(reclaimer), duty.longest_rest()));
            match length.min(longest).checked_sub(began.elapsed()) {
                Some(left) => self.doze(left.min(next_cut)),
                None => {
                    self.beat();
                    return true;
                }
            }
        }
        false
    }

    fn doze(&self, length: Duration) {
        self.beat();
        thread::park_timeout(length.min(DOZE));
    }

    fn beat(&self) {
        if self.duty.as_ref().is_none_or(Duty::is_well) {
            self.signals.beats.fetch_add(1, Relaxed);
        }
    }
}
