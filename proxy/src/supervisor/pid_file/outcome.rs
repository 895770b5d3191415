//! How a reload or an upgrade went, as the master tells `shmeter -s`.
//!
//! The command may be of another version than the master, so the JSON of these types may gain fields, but
//! must not otherwise change.

use std::fmt;

use rustix::time::ClockId;
use serde::{Deserialize, Serialize};

/// A reading of the system's monotonic clock, as seconds and nanoseconds.
///
/// Unlike an `Instant`, this can be passed to another process and compared there.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) struct MonotonicTime(pub(super) i64, pub(super) i64);

impl MonotonicTime {
    pub(crate) fn now() -> MonotonicTime {
        let now = rustix::time::clock_gettime(ClockId::Monotonic);
        MonotonicTime(now.tv_sec, now.tv_nsec)
    }
}

/// The two ways in which a running instance can be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// The conf is loaded again.
    Reload,
    /// The program is replaced, and the new program loads the conf.
    Upgrade,
}

impl Change {
    /// Returns the words that go before the cause of a failure.
    pub(crate) fn failure_notice(self) -> &'static str {
        match self {
            Change::Reload => "the reload failed, and the old conf goes on",
            Change::Upgrade => "the upgrade failed, and the old program goes on",
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Change::Reload => "reload",
            Change::Upgrade => "upgrade",
        })
    }
}

/// How one reload or upgrade went.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Outcome {
    /// When the master began the change, which is before it read the conf or the program. `shmeter -s`
    /// accepts the outcome only if it asked at or before this time, because a change that began earlier may
    /// have missed the user's edit.
    pub(crate) began: MonotonicTime,
    /// The error is the message for the person who asked for the change.
    pub(crate) result: Result<(), String>,
}

/// The outcome of the latest change of each kind.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LatestOutcomes {
    pub(super) reload: Option<Outcome>,
    pub(super) upgrade: Option<Outcome>,
}

impl LatestOutcomes {
    pub(super) fn of(&mut self, change: Change) -> &mut Option<Outcome> {
        match change {
            Change::Reload => &mut self.reload,
            Change::Upgrade => &mut self.upgrade,
        }
    }
}
