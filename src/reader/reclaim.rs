//! The public API of the reclaim loop: its builder, and the handle that stops it.
//!
//! Writers never free anything, so that no request has to. Expired and deleted series are freed by this loop,
//! on a thread of its own. [`super::reclaim_loop`] is that thread.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::flush::Flush;
use super::handle::FlushHandle;
use super::pipeline::FlushPipeline;
use super::push::{PushSettings, Pushers};
use super::reclaim_loop::{LoopSignals, ReclaimLoop, THREAD_NAME};
use super::removed::{Removed, RemovedCallback};
use super::shutdown::StopMode;
use crate::util::watchdog::{DEFAULT_HANG_TIMEOUT, ThreadFault, Watchdog};
use crate::{Error, Metrics};

/// How often a handle that is stopping the loop checks whether the loop's thread has ended or hung.
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The settings of a reclaim loop, which frees a zone's expired and deleted series.
///
/// Any number of processes may run a loop for the same zone. Only one loop at a time is active. The others
/// wait, and one of them takes over if the active loop's process dies. The active loop also logs the errors
/// that writers count, in at most one line for each metric every 10 seconds.
pub struct Reclaim {
    metrics: Metrics,
    interval: Duration,
    hang_timeout: Duration,
    on_removed: Option<RemovedCallback>,
    flush: Option<Flush>,
    push: PushSettings,
}

impl Reclaim {
    /// Creates the default settings for a loop that reclaims the zone of `metrics`.
    pub fn new(metrics: &Metrics) -> Reclaim {
        Reclaim {
            metrics: metrics.clone(),
            interval: Duration::from_secs(1),
            hang_timeout: DEFAULT_HANG_TIMEOUT,
            on_removed: None,
            flush: None,
            push: PushSettings::default(),
        }
    }

    /// Sets how often the loop goes over the whole zone. An idle series is removed within its
    /// [`expire`](crate::Spec::expire) plus twice this interval, unless it has changes that wait for a flush,
    /// or a stalled writer keeps the loop waiting. The default is one second.
    #[must_use]
    pub fn interval(mut self, interval: Duration) -> Reclaim {
        self.interval = interval;
        self
    }

    /// Sets how long a background thread may be stuck before it has a [fault](ReclaimHandle::fault). The
    /// default is 30 seconds. Time spent waiting for the store or the sink does not count.
    ///
    /// Two callbacks may take longer. That of [`Flush::collect`] may take one window of its gauge, and that of
    /// [`LedgerConfig::measure`](crate::usage::LedgerConfig::measure) may take [`Flush::recover_after`].
    #[must_use]
    pub fn hang_timeout(mut self, timeout: Duration) -> Reclaim {
        self.hang_timeout = timeout;
        self
    }

    /// Calls `callback` once for each expired or deleted series, with its final value.
    ///
    /// The callback is not called for series that are removed along with their whole metric. Nor is it called
    /// for series that a reader had taken out of the zone, but not yet reported, when it was killed.
    #[must_use]
    pub fn on_removed(mut self, callback: impl FnMut(Removed<'_>) + Send + 'static) -> Reclaim {
        self.on_removed = Some(Box::new(callback));
        self
    }

    /// Also flushes the zone to a store, whenever this loop is the active one.
    ///
    /// Without a flush, the series of metrics that are declared with [`flush`](crate::Spec::flush) never
    /// expire, because a series is kept until a flush has taken its changes.
    #[must_use]
    pub fn flush(mut self, flush: Flush) -> Reclaim {
        self.flush = Some(flush);
        self
    }

    /// Also [pushes](crate::push) the zone's metrics to `target`, whenever this loop is the active one. Call this
    /// once for each target.
    #[cfg(feature = "http")]
    #[must_use]
    pub fn push(mut self, target: crate::push::PushTarget) -> Reclaim {
        self.push.targets.push(target);
        self
    }

    /// Pushes what `scraper` would write, which matters if the scraper includes a `prometheus` registry. It must
    /// be a scraper of this loop's zone.
    #[cfg(feature = "http")]
    #[must_use]
    pub fn push_from(mut self, scraper: crate::Scraper) -> Reclaim {
        self.push.scraper = Some(scraper);
        self
    }

    /// Starts the loop on a thread of its own. A flush and a push start further threads.
    ///
    /// This fails if the flush's settings are invalid, or if the zone has [usage](crate::usage) and the flush
    /// has a store of the application's own, which keeps no ledger.
    pub fn spawn(self) -> Result<ReclaimHandle, Error> {
        let watchdog = Watchdog::new(self.hang_timeout);
        let pipeline =
            self.flush.map(|flush| FlushPipeline::new(flush, &self.metrics, watchdog.clone())).transpose()?;
        let flush_handle = pipeline.as_ref().map(FlushPipeline::handle);
        let pushers = Pushers::spawn(self.push, &self.metrics, &watchdog)?;
        let signals = Arc::new(LoopSignals::default());
        let reclaim_loop = ReclaimLoop::new(
            self.metrics,
            self.interval,
            self.on_removed,
            pipeline,
            pushers,
            signals.clone(),
            watchdog.clone(),
        )?;
        let thread = watchdog.spawn(THREAD_NAME, move || reclaim_loop.run())?;
        Ok(ReclaimHandle { signals, watchdog, flush_handle, thread: Some(thread) })
    }
}

/// A handle on a running [`Reclaim`] loop.
///
/// Dropping the handle stops the loop as [`ReclaimHandle::finish`] does, and logs any error.
#[must_use = "the loop stops when this is dropped"]
pub struct ReclaimHandle {
    signals: Arc<LoopSignals>,
    watchdog: Arc<Watchdog>,
    flush_handle: Option<FlushHandle>,
    /// `None` once the loop has been stopped.
    thread: Option<JoinHandle<Option<Result<(), Error>>>>,
}

impl ReclaimHandle {
    /// Returns the loop's count of heartbeats, for a watchdog. It goes up several times a second. It stops
    /// while the loop is stuck, and while any thread has a [fault](ReclaimHandle::fault).
    pub fn beats(&self) -> u64 {
        self.signals.heartbeats()
    }

    /// Returns a panic or a hang in any of the loop's threads, including those of its flush. This does not
    /// block.
    ///
    /// A panic is reported from then on, and a [hang](Reclaim::hang_timeout) for as long as it lasts. The
    /// faulty thread's work is not being done, so [stop the loop](ReclaimHandle::hand_over) and start another,
    /// or replace the process. A store or a sink that is slow or down is not a fault.
    pub fn fault(&self) -> Option<ThreadFault> {
        self.watchdog.fault()
    }

    /// Returns a handle on the loop's flush, or `None` if the loop was given no [`Flush`].
    pub fn flushing(&self) -> Option<&FlushHandle> {
        self.flush_handle.as_ref()
    }

    /// Stops the loop after a final flush and a final push. If the store is not durable, everything in it is then shipped.
    ///
    /// This gives up once the store fails, or once the store or the sink has stalled for some seconds.
    /// Changes that have not been flushed by then stay in the zone: see [`Metrics::has_unflushed_changes`].
    /// Leaving changes there is not an error. This returns an error if rows are lost, as when the sink does
    /// not take what is left in a memory store, or if a thread has a [fault](ReclaimHandle::fault).
    pub fn finish(mut self) -> Result<(), Error> {
        self.stop(StopMode::Finish)
    }

    /// Stops the loop promptly, so that another can go on with its work. The contents of a memory store are
    /// passed on through the file that was given to [`Flush::hand_over_through`].
    ///
    /// If a thread has a [fault](ReclaimHandle::fault), this still does what it can, and then returns the fault.
    pub fn hand_over(mut self) -> Result<(), Error> {
        self.stop(StopMode::HandOver)
    }

    fn stop(&mut self, mode: StopMode) -> Result<(), Error> {
        let Some(thread) = self.thread.take() else { return Ok(()) };
        self.signals.request_stop(mode);
        thread.thread().unpark();
        // A thread that has hung is left behind. It keeps the zone's reclaimer lock until it goes on.
        while !thread.is_finished() && !self.watchdog.has_hung(THREAD_NAME) {
            thread::sleep(STOP_POLL_INTERVAL);
        }
        let fault = self.watchdog.fault();
        let outcome =
            if fault.is_some() && !thread.is_finished() { None } else { thread.join().ok().flatten() };

        let Some(fault) = fault else { return outcome.unwrap_or(Ok(())) };
        // The fault is returned because it is the likely cause of any other error.
        if let Some(Err(error)) = outcome {
            log::error!("{error}");
        }
        Err(fault.into())
    }
}

impl Drop for ReclaimHandle {
    fn drop(&mut self) {
        if let Err(error) = self.stop(StopMode::Finish) {
            log::error!("{error}");
        }
    }
}
