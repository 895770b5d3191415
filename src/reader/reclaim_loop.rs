//! The reclaim thread, which frees expired and deleted series, and makes the flush's checkpoints in between.
//!
//! The thread first stands by until it gets the zone's reclaimer lock, which one process holds at a time. It
//! then makes one pass over the whole zone in each interval. A pass is cut into short slices with pauses
//! between them, so that it never takes a core for long. The flush's checkpoints, which move changes into its
//! journal (the zone's queue for the store), are made in those pauses and between passes.
//!
//! The thread also counts *heartbeats*, from which a supervisor can tell that the reader has not hung.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use shmeter_shm::{Entry, Progress, Reclaimer};

use super::error_log::ErrorLogger;
use super::pipeline::FlushPipeline;
use super::push::{self, Pushers};
use super::removed::{RemovalReporter, RemovedCallback};
use super::shutdown::{self, StopMode};
use crate::flush::checkpoint::Checkpointer;
use crate::flush::journal::RequestStatus;
use crate::format::catalogue::Catalogue;
use crate::util::crash;
use crate::util::throttle::Throttle;
use crate::util::watchdog::{self, ThreadFault, Watchdog};
use crate::{Error, Metrics};

/// The name of the reclaim thread.
pub(super) const THREAD_NAME: &str = "reclaim";

/// How long one slice of a pass works. It may run a little over, and stays within a millisecond.
const SLICE: Duration = Duration::from_micros(500);
/// The shortest pause between two slices, or between two passes.
const MIN_PAUSE: Duration = SLICE;
/// The longest sleep, so that heartbeats keep coming and a reader that is waiting for the reclaimer lock
/// takes over promptly.
const MAX_SLEEP: Duration = Duration::from_millis(200);
/// How often a reader that is stopping tries for the reclaimer lock, if it needs the lock for a final flush.
const TAKEOVER_RETRY_INTERVAL: Duration = Duration::from_millis(5);
/// How long a pass at shutdown waits for a writer that is stopped in the middle of a write.
const STALLED_WRITER_TIMEOUT: Duration = Duration::from_millis(100);

/// What the reclaim thread and its handle tell each other.
#[derive(Default)]
pub(super) struct LoopSignals {
    stop_mode: OnceLock<StopMode>,
    heartbeats: AtomicU64,
}

impl LoopSignals {
    /// Asks the loop to stop. The caller should then unpark the loop's thread.
    pub(super) fn request_stop(&self, mode: StopMode) {
        self.stop_mode.get_or_init(|| mode);
    }

    /// Returns how the loop has been asked to stop, if it has.
    fn stop_mode(&self) -> Option<StopMode> {
        self.stop_mode.get().copied()
    }

    pub(super) fn heartbeats(&self) -> u64 {
        self.heartbeats.load(Relaxed)
    }

    fn record_heartbeat(&self) {
        self.heartbeats.fetch_add(1, Relaxed);
    }
}

/// The state of the reclaim thread.
pub(super) struct ReclaimLoop {
    metrics: Metrics,
    removals: RemovalReporter,
    error_logger: ErrorLogger,
    /// `None` if this reader does not flush.
    pipeline: Option<FlushPipeline>,
    pushers: Pushers,
    /// The time from the start of one pass to the start of the next.
    pass_period: Duration,
    signals: Arc<LoopSignals>,
    watchdog: Arc<Watchdog>,
    /// Limits the log lines about another thread that has hung.
    hang_log: Throttle,
}

impl ReclaimLoop {
    pub(super) fn new(
        metrics: Metrics,
        interval: Duration,
        on_removed: Option<RemovedCallback>,
        pipeline: Option<FlushPipeline>,
        pushers: Pushers,
        signals: Arc<LoopSignals>,
        watchdog: Arc<Watchdog>,
    ) -> Result<ReclaimLoop, Error> {
        let catalogue = Catalogue::read(&metrics.zone().view())?;
        let error_logger = ErrorLogger::new(&metrics.errors, &catalogue);
        let mut removals = RemovalReporter::new(metrics.clone(), catalogue, on_removed);
        removals.push_recorder = pushers.removal_recorder();
        Ok(ReclaimLoop {
            error_logger,
            removals,
            metrics,
            pipeline,
            pushers,
            // An expired series must be removed within two intervals of its expiry. It can take two passes:
            // one that notices that writes have stopped and starts the time to live, and one that finds that
            // time over. Taking a tenth off the period leaves time for the passes themselves.
            pass_period: interval - interval / 10,
            signals,
            watchdog,
            hang_log: Throttle::default(),
        })
    }

    /// Runs until the loop is asked to stop. An error means that the flush used the memory store, and that
    /// some of its rows could be neither shipped nor passed to the next reader.
    pub(super) fn run(mut self) -> Result<(), Error> {
        let Some(mut reclaimer) = self.stand_by() else { return Ok(()) };
        let watchdog = self.watchdog.clone();
        match watchdog.catch_panic(THREAD_NAME, || self.run_passes(&mut reclaimer)) {
            Some(stop_mode) => self.shut_down(reclaimer, stop_mode),
            // The reclaimer lock is held until this returns, so no other reader starts in the meantime.
            None => self.pipeline.map_or(Ok(()), shutdown::stop_after_panic),
        }
    }

    /// Does the active reader's work until the loop is asked to stop, and returns how it is to stop.
    fn run_passes(&mut self, reclaimer: &mut Reclaimer) -> StopMode {
        if let Some(pipeline) = &mut self.pipeline {
            pipeline.start(reclaimer, || self.signals.record_heartbeat());
        }
        self.pushers.start();
        loop {
            let began = Instant::now();
            self.run_pass(reclaimer);
            let until_next_pass = self.pass_period.saturating_sub(began.elapsed());
            self.pause(reclaimer, until_next_pass.max(MIN_PAUSE));
            if let Some(mode) = self.signals.stop_mode() {
                return mode;
            }
        }
    }

    /// Waits to become the zone's reclaimer. Returns `None` if the loop is to stop without having got the
    /// reclaimer lock.
    fn stand_by(&mut self) -> Option<Reclaimer> {
        let mut has_logged_error = false;
        let mut stop_seen_at = None;
        loop {
            // After a request to stop, this reader goes on trying for the lock only if it has to make a final
            // flush or a final push. Otherwise this returns `None`.
            let mut takeover_timeout = None;
            if let Some(mode) = self.signals.stop_mode() {
                takeover_timeout = Some(match &self.pipeline {
                    Some(pipeline) => shutdown::takeover_timeout(pipeline, mode)?,
                    None if mode == StopMode::Finish && !self.pushers.is_empty() => Duration::ZERO,
                    None => return None,
                });
            }

            match self.metrics.zone().reclaimer() {
                Ok(Some(reclaimer)) => return Some(reclaimer),
                Ok(None) => {}
                Err(_) if has_logged_error => {}
                Err(error) => {
                    has_logged_error = true;
                    log::error!("cannot reclaim: {error}");
                }
            }

            if let Some(timeout) = takeover_timeout {
                if stop_seen_at.get_or_insert_with(Instant::now).elapsed() >= timeout {
                    return None;
                }
                self.sleep(TAKEOVER_RETRY_INTERVAL);
            } else {
                self.sleep(MAX_SLEEP);
            }
            // The reader that holds the lock logs the writers' errors meanwhile. Starting afresh from the
            // current counts keeps this reader from logging the same errors again when it takes over.
            self.removals.refresh_catalogue();
            self.error_logger = ErrorLogger::new(&self.metrics.errors, self.removals.catalogue());
        }
    }

    /// Makes one pass over the zone. Returns early if the loop is asked to stop.
    fn run_pass(&mut self, reclaimer: &mut Reclaimer) {
        self.removals.refresh_catalogue();
        self.retire_superseded_tables(reclaimer);
        self.error_logger.log_write_errors(self.removals.catalogue());

        let mut pause = MIN_PAUSE;
        loop {
            pause = match self.run_slice(reclaimer) {
                Progress::Done => return,
                // A writer is in the middle of a write, and nothing can be freed until it has finished.
                Progress::Waiting => (pause * 2).min(MAX_SLEEP),
                _ => MIN_PAUSE,
            };
            let has_waited_long = pause == MAX_SLEEP;
            if has_waited_long {
                self.error_logger.log_stalled_writers(&reclaimer.stalled());
                // The next pass may be a long way off, and errors should not go unlogged until then.
                self.error_logger.log_write_errors(self.removals.catalogue());
            }
            self.pause(reclaimer, pause);
            if self.signals.stop_mode().is_some() {
                return;
            }
        }
    }

    /// Removes the tables of metrics that have since been declared with another kind, other labels or other
    /// buckets.
    fn retire_superseded_tables(&self, reclaimer: &Reclaimer) {
        for superseded in &self.removals.catalogue().superseded {
            // A process that is older than the new declaration, such as a worker from before a reload, may
            // yet repeat the old declaration. So the old table stays until all such processes have gone,
            // which is what `is_established` checks.
            if reclaimer.is_established(&superseded.by) {
                self.metrics.zone().retire(&superseded.table);
            }
        }
    }

    fn run_slice(&mut self, reclaimer: &mut Reclaimer) -> Progress {
        let progress = reclaimer.slice(SLICE, |removed| {
            let checkpointer = self.pipeline.as_mut().map(|pipeline| &mut pipeline.scheduler.checkpointer);
            handle_removal(checkpointer, &mut self.removals, removed);
        });
        self.removals.publish_counts();
        progress
    }

    /// Pauses reclaiming for `duration`, and makes the checkpoints that fall due meanwhile.
    ///
    /// The pause ends early if the loop is asked to stop, or if the flush needs space to be freed.
    fn pause(&mut self, reclaimer: &mut Reclaimer, duration: Duration) {
        let began = Instant::now();
        while self.signals.stop_mode().is_none() {
            let mut until_checkpoint = Duration::MAX;
            let mut allowed = duration;
            if let Some(pipeline) = &mut self.pipeline {
                until_checkpoint = pipeline.scheduler.run_if_due(reclaimer);
                allowed = duration.min(pipeline.scheduler.max_reclaim_pause());
            }
            let Some(remaining) = allowed.checked_sub(began.elapsed()) else {
                self.heartbeat();
                return;
            };
            self.sleep(remaining.min(until_checkpoint));
        }
    }

    /// Sleeps for at most `duration`. A request to stop, or to flush at once, unparks the thread sooner.
    fn sleep(&mut self, duration: Duration) {
        crash::thread_point(THREAD_NAME);
        self.heartbeat();
        watchdog::waiting(|| thread::park_timeout(duration.min(MAX_SLEEP)));
    }

    /// Shows that the reader is alive. If any thread has panicked or hung, the heartbeats stop, so that a
    /// supervisor replaces the process.
    fn heartbeat(&mut self) {
        watchdog::record_progress();
        match self.watchdog.fault() {
            None => self.signals.record_heartbeat(),
            Some(hang @ ThreadFault::Hung { .. }) if self.hang_log.allow() => log::error!("{hang}"),
            // A panic was logged when it happened.
            Some(_) => {}
        }
    }

    /// Stops the flush, and then gives up the reclaimer lock, which lets the next reader begin. The last
    /// requests of the push come after that.
    fn shut_down(mut self, mut reclaimer: Reclaimer, mode: StopMode) -> Result<(), Error> {
        let removals = &mut self.removals;
        let mut result = Ok(());
        if let Some(pipeline) = &mut self.pipeline {
            let reclaim_pass = |reclaimer: &mut Reclaimer, checkpointer: &mut Checkpointer| {
                removals.refresh_catalogue();
                // The result only says whether a stalled writer kept the pass from ending. The shutdown goes
                // on either way.
                reclaimer.pass(STALLED_WRITER_TIMEOUT, |removed| {
                    handle_removal(Some(&mut *checkpointer), removals, removed);
                });
            };
            let final_flush = || shutdown::final_flush(pipeline, mode, &mut reclaimer, reclaim_pass);
            // After a panic in the final flush, the memory store must still be shipped or saved.
            let usage_status = self.watchdog.catch_panic(THREAD_NAME, final_flush);
            result = shutdown::stop(pipeline, mode, usage_status.unwrap_or(RequestStatus::Failed));
            if usage_status.is_none() {
                return result;
            }
        }
        self.pushers.mute();
        reclaimer.finish(STALLED_WRITER_TIMEOUT, |removed| {
            let checkpointer = self.pipeline.as_mut().map(|pipeline| &mut pipeline.scheduler.checkpointer);
            handle_removal(checkpointer, removals, removed);
        });
        removals.publish_counts();
        push::stop(&self.pushers, mode);
        result
    }
}

/// Deals with a record that is about to be freed. `checkpointer` is `None` if this reader does not flush.
#[inline]
fn handle_removal(
    checkpointer: Option<&mut Checkpointer>,
    removals: &mut RemovalReporter,
    removed: Entry<'_>,
) {
    if let Some(checkpointer) = checkpointer {
        // All of the record's usage should be in the journal by now. This is a safety check, which moves any
        // that is left and counts it as an error of the ledger.
        checkpointer.rescue_usage(removed);
    }
    removals.report(removed);
}
