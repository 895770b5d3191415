//! Gauges of what is open now.

use shmeter_shm::Hold;

use super::family::{Family, common_methods};
use crate::Labels;

/// A gauge of the things that living processes have open, such as requests or connections.
/// [`Metrics::in_flight`](crate::Metrics::in_flight) declares one.
///
/// A series does not expire while it is above zero.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let metrics = shmeter::Metrics::open(folder.path().join("app.zone"), 1 << 20)?;
/// let running = metrics.in_flight(shmeter::Spec::new("jobs_running").labels(["queue"]))?;
/// let _until_the_job_ends = running.enter(["mail"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct InFlight {
    pub(crate) family: Family,
}

impl InFlight {
    /// Raises a series by 1, until the result is dropped or this process dies.
    #[inline]
    pub fn enter(&self, labels: impl Labels) -> InFlightGuard {
        let values = labels.values();
        let hold = self.family.series.hold_existing(values);
        InFlightGuard {
            _hold: hold.or_else(|| self.family.place(values, |table, key, create| table.hold(key, create))),
        }
    }
}

common_methods!(InFlight);

/// One open thing. See [`InFlight::enter`].
#[must_use = "the gauge goes down again when this is dropped"]
pub struct InFlightGuard {
    _hold: Option<Hold>,
}
