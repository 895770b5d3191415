//! In-flight gauges, which count what is in progress.
//!
//! An ordinary gauge would stay too high forever if a process were killed between raising and lowering
//! it. So an in-flight series stores no number. Each thing in progress, such as an open request, takes a
//! [`Hold`] on the series' record (its entry in the zone), and drops the hold when it ends. The zone counts
//! each process's holds on a record separately, and a scrape adds up the counts of the processes that are
//! still alive.

use shmeter_shm::Hold;

use super::common_methods::impl_common_methods;
use super::family::Family;
use super::labels::{Labels, with_sanitized};
use crate::error::Error;

/// A gauge of the things that living processes have open, such as requests or connections.
/// [`Metrics::in_flight`](crate::Metrics::in_flight) declares one.
///
/// A series does not expire while it is above zero.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let metrics = shmeter::Metrics::open(folder.path().join("app.zone"), 1 << 20)?;
/// let running = metrics.in_flight(shmeter::Spec::new("jobs_running").labels(["queue"]))?;
/// let guard = running.enter(["mail"]);
/// // The job runs here.
/// drop(guard);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct InFlight {
    family: Family,
}

impl InFlight {
    pub(super) fn new(family: Family) -> InFlight {
        InFlight { family }
    }

    /// Raises the series with `labels` by 1, until the guard is dropped or this process dies.
    #[inline]
    pub fn enter(&self, labels: impl Labels) -> InFlightGuard {
        let values = labels.values();
        let hold = match self.family.series.hold_existing(values) {
            Some(hold) => Some(hold),
            None => self.family.write_or_overflow(values, |table, key, create| table.hold(key, create)),
        };
        InFlightGuard { _hold: hold }
    }

    /// Returns the value of the series with `labels`, which is 0 if there is no such series.
    ///
    /// This costs much more than a write. It goes through all that is in progress in the zone, and makes a
    /// system call for each process, to ask whether that is still alive.
    pub fn get(&self, labels: impl Labels) -> Result<u64, Error> {
        let table = &self.family.series;
        let holds = table.zone().view().holds()?;
        Ok(with_sanitized(labels.values(), |key| holds.on_key(table.id(), key)))
    }
}

impl_common_methods!(InFlight);

/// Keeps a series of an [`InFlight`] gauge raised by 1 until it is dropped. [`InFlight::enter`] returns one.
#[must_use = "the gauge goes down again when this is dropped"]
pub struct InFlightGuard {
    /// `None` if the gauge could not be raised. That failure has been counted in `metric_errors_total`.
    _hold: Option<Hold>,
}
