//! Times as milliseconds since the Unix epoch.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Times and spans stay within this, so that their sums are exact in Lua's f64.
pub(crate) const MAX_TIME: i64 = 1 << 50;

/// A time, in milliseconds since the Unix epoch. A window is named by its start.
///
/// The times and lengths of time in a write must be within 2^50 milliseconds, some 35,000 years.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Millis(pub i64);

impl Millis {
    /// Before every window.
    pub const MIN: Millis = Millis(i64::MIN);
    /// After every window.
    pub const MAX: Millis = Millis(i64::MAX);
    /// Every window.
    pub const ALL: Range<Millis> = Millis::MIN..Millis::MAX;

    pub(crate) fn plus(self, length: Duration) -> Millis {
        Millis(self.0.saturating_add(duration_to_millis(length)))
    }

    pub(crate) fn minus(self, length: Duration) -> Millis {
        Millis(self.0.saturating_sub(duration_to_millis(length)))
    }

    /// How long after `earlier` this is, or zero.
    pub(crate) fn since(self, earlier: Millis) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    /// The start of the window of this `length` that it lies in.
    pub(crate) fn floor(self, length: Duration) -> Millis {
        Millis(self.0.saturating_sub(self.0.rem_euclid(duration_to_millis(length).max(1))))
    }
}

/// A length of time in milliseconds. One past the limit is longer than any two times are apart.
pub(crate) fn duration_to_millis(length: Duration) -> i64 {
    length.as_millis().min(4 * MAX_TIME as u128) as i64
}
