//! The instance's recent past: its traffic over 24 hours, and its reloads, restarts and faults.
//!
//! The reader works the history out by comparing snapshots of the built-in metrics, so requests do nothing
//! for it. The history is kept in a file of a fixed size beside the zone, which is the shared-memory file
//! that holds the metrics. So it outlives every process, and takes no room from the series.
//!
//! - `points` turns two snapshots into a *point*, the traffic of one step of time.
//! - `file` keeps the points and the events, each in a `ring` that overwrites its oldest entries.

mod file;
pub(super) mod points;
mod ring;

pub(super) use self::file::MAX_RANGE;
pub use self::file::{HistoryError, HistoryFile};
