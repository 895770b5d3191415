//! Points in time, as milliseconds since the Unix epoch, and arithmetic on them that cannot overflow.
//!
//! The store adds up each metric in *windows*: consecutive periods of one length, such as a minute,
//! which are aligned to the epoch.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The largest time or duration, in milliseconds, that a store accepts. The scripts that run in Redis
/// compute with Lua's `f64`, which is exact for whole numbers up to 2^53, and so for a sum of up to eight
/// numbers of this size.
pub(crate) const MAX_TIME: i64 = 1 << 50;

/// A point in time, in milliseconds since the Unix epoch. A window is identified by its start time.
///
/// The times and durations in a write to a store must be within 2^50 milliseconds, which is about
/// 35,000 years.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Millis(pub i64);

impl Millis {
    /// A time before every window.
    pub const MIN: Millis = Millis(i64::MIN);
    /// A time after every window.
    pub const MAX: Millis = Millis(i64::MAX);
    /// The range that includes every window.
    pub const ALL: Range<Millis> = Millis::MIN..Millis::MAX;

    /// Returns the time that is `duration` later, saturating at [`Millis::MAX`].
    pub(crate) fn plus(self, duration: Duration) -> Millis {
        Millis(self.0.saturating_add(duration_to_millis(duration)))
    }

    /// Returns the time that is `duration` earlier, saturating at [`Millis::MIN`].
    pub(crate) fn minus(self, duration: Duration) -> Millis {
        Millis(self.0.saturating_sub(duration_to_millis(duration)))
    }

    /// Returns how long after `earlier` this time is, or zero if this time is not later.
    pub(crate) fn since(self, earlier: Millis) -> Duration {
        let difference = self.0.saturating_sub(earlier.0);
        Duration::from_millis(difference.max(0) as u64)
    }

    /// Returns the start of the window that contains this time. A length of zero counts as 1 ms.
    pub(crate) fn floor(self, window_length: Duration) -> Millis {
        let length = duration_to_millis(window_length).max(1);
        let offset_in_window = self.0.rem_euclid(length);
        Millis(self.0.saturating_sub(offset_in_window))
    }
}

/// Converts a duration to whole milliseconds.
///
/// The result is capped at four times [`MAX_TIME`], so that it fits in an `i64`. Valid times lie within
/// `MAX_TIME` either side of the epoch. Two of them are at most twice `MAX_TIME` apart, so a capped duration
/// is still longer than any such distance.
pub(crate) fn duration_to_millis(duration: Duration) -> i64 {
    const CAP: u128 = 4 * MAX_TIME as u128;
    duration.as_millis().min(CAP) as i64
}
