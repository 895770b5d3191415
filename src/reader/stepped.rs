//! [`SteppedReclaim`], which reclaims in short steps on its caller's thread, for a process that has an event
//! loop and should start no threads. An nginx worker is such a process.
//!
//! A zone has one *reclaimer* at a time, which holds a file lock. This kind of reclaimer cannot flush, and takes
//! its time from a process that serves requests. So it gives the lock up while `shmeter` runs on the zone.

use std::time::Duration;

use shmeter_shm::{Progress, Reclaimer};

use super::error_log::ErrorLogger;
use super::removed::RemovalReporter;
use crate::format::catalogue::Catalogue;
use crate::{Error, Metrics};

/// How long one step works. A request that arrives meanwhile waits for the step to end.
const STEP: Duration = Duration::from_micros(250);

/// Frees a zone's expired and deleted series, and logs the errors that writers count.
///
/// This type is for shmeter's own crates, and is not part of the public API.
pub struct SteppedReclaim {
    metrics: Metrics,
    /// `None` unless this is the zone's reclaimer.
    active: Option<ActiveReclaim>,
}

/// What only the zone's reclaimer has.
struct ActiveReclaim {
    reclaimer: Reclaimer,
    removals: RemovalReporter,
    error_logger: ErrorLogger,
    /// Whether a pass over the zone has begun and not ended.
    is_in_pass: bool,
}

impl SteppedReclaim {
    /// Prepares to reclaim the zone of `metrics`. Nothing happens before the first step.
    pub fn new(metrics: &Metrics) -> SteppedReclaim {
        SteppedReclaim { metrics: metrics.clone(), active: None }
    }

    /// Works briefly on the current pass over the zone, or begins a pass. If another process is to do the
    /// reclaiming, this returns [`Progress::Done`] at once.
    pub fn step(&mut self) -> Result<Progress, Error> {
        // The master process of `shmeter` opens its zone as the instance.
        if self.metrics.zone().has_instance()? {
            self.stop();
            return Ok(Progress::Done);
        }
        if self.active.is_none() {
            self.active = ActiveReclaim::try_start(&self.metrics)?;
        }
        Ok(self.active.as_mut().map_or(Progress::Done, ActiveReclaim::step))
    }

    /// Stops being the zone's reclaimer, until the next step.
    pub fn stop(&mut self) {
        let Some(ActiveReclaim { reclaimer, mut removals, .. }) = self.active.take() else {
            return;
        };
        reclaimer.finish(Duration::ZERO, |removed| removals.report(removed));
        removals.publish_counts();
        log::info!("this process no longer reclaims the zone {}", self.metrics.zone().path().display());
    }
}

impl ActiveReclaim {
    /// Becomes the zone's reclaimer, unless the zone has one.
    fn try_start(metrics: &Metrics) -> Result<Option<ActiveReclaim>, Error> {
        let Some(reclaimer) = metrics.zone().reclaimer()? else {
            return Ok(None);
        };
        let catalogue = Catalogue::read(&metrics.zone().view())?;
        log::info!("this process now reclaims the zone {}", metrics.zone().path().display());
        Ok(Some(ActiveReclaim {
            reclaimer,
            error_logger: ErrorLogger::new(&metrics.errors, &catalogue),
            removals: RemovalReporter::new(metrics.clone(), catalogue, None),
            is_in_pass: false,
        }))
    }

    fn step(&mut self) -> Progress {
        if !self.is_in_pass {
            self.removals.refresh_catalogue();
            self.error_logger.log_write_errors(self.removals.catalogue());
        }
        let progress = self.reclaimer.slice(STEP, |removed| self.removals.report(removed));
        self.removals.publish_counts();
        self.error_logger.log_stalled_writers(&self.reclaimer.stalled());
        self.is_in_pass = progress != Progress::Done;
        progress
    }
}
