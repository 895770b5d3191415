//! The settings that the threads of a flush read. The [`Flush`](crate::Flush) builder fills them in,
//! and they do not change once the threads have started.

use std::time::Duration;

use super::marks::Marks;
use crate::store::ledger::LedgerLimits;
use crate::store::{Clock, RECOVER_AFTER};

/// The longest wait before a store that has failed is tried again.
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The settings that every flush has.
#[derive(Clone, Debug)]
pub(crate) struct FlushSettings {
    /// This host's name, in the `instance` label of its gauges and in the usage ledger's list of hosts.
    pub(crate) instance: String,
    /// The longest time between two flushes.
    pub(crate) interval: Duration,
    /// How long a window must have been over before it may ship. The delay lets other hosts flush their
    /// counts for that window.
    pub(crate) grace: Duration,
    /// How long a host may leave a shipment unfinished before it is presumed dead, and another host
    /// ships the same rows.
    pub(crate) recover_after: Duration,
    /// How long windows and events stay in the store if there is no sink to ship them to.
    pub(crate) keep: Duration,
    /// The clock that decides which window a change belongs to.
    pub(crate) clock: Clock,
}

impl FlushSettings {
    /// Returns how long after a failure the store is tried again.
    pub(crate) fn retry_interval(&self) -> Duration {
        self.interval.min(MAX_RETRY_INTERVAL)
    }

    /// Returns the least time for which shipping waits when the store is back after an outage.
    ///
    /// Other hosts may have backlogs. They notice within one retry that the store is back, and then get `grace`,
    /// the usual wait between the end of a window and its shipment. Shipping a window closes it to writes, so
    /// without the pause their changes would land in later windows.
    pub(crate) fn pause_after_outage(&self) -> Duration {
        self.grace.saturating_add(self.retry_interval())
    }
}

impl Default for FlushSettings {
    fn default() -> FlushSettings {
        FlushSettings {
            instance: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            interval: Duration::from_secs(1),
            grace: Duration::from_secs(5),
            recover_after: RECOVER_AFTER,
            keep: Duration::from_secs(86_400),
            clock: Clock::default(),
        }
    }
}

/// The further settings of a flush that keeps the [usage ledger](crate::usage).
pub(crate) struct UsageSettings {
    /// How many tenants the ledger admits, and how many resources for each tenant.
    pub(crate) limits: LedgerLimits,
    /// The application can supply a callback that measures a resource's stocks, such as the size of a
    /// tenant's bucket. A *mark* is a request, stored in the zone, to run that callback again for some
    /// resources. This is `None` if there is no callback.
    pub(crate) marks: Option<Marks>,
}
