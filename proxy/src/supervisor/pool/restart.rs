//! When to replace a worker that has ended without being told to.
//!
//! A worker is normally replaced at once. An *early failure* is a worker that cannot be started, or that ends
//! before it is ready or within `MIN_HEALTHY_UPTIME` of its start. From the second early failure in a row,
//! the next attempt waits, and the wait doubles each time, so that the master does not spin.

use std::time::{Duration, Instant};

use shmeter_pingora::admin::Role;

use super::process::GenerationId;

/// The wait after the second early failure in a row.
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const MAX_BACK_OFF: Duration = Duration::from_secs(5);

/// A replacement worker that is yet to be started.
pub(super) struct PendingRestart {
    pub(super) role: Role,
    /// The generation of the replaced worker. A generation is the workers that run one loading of the conf.
    pub(super) generation: GenerationId,
    /// The number of early failures in a row among the workers that this one succeeds.
    pub(super) early_failures: u32,
    /// When the replacement may be started.
    pub(super) due: Instant,
}

/// Returns how long to wait before the next attempt, after `early_failures` early failures in a row.
pub(super) fn back_off(early_failures: u32) -> Duration {
    // A single failure may be chance, so the first retry does not wait.
    let Some(doublings) = early_failures.checked_sub(2) else {
        return Duration::ZERO;
    };
    let delay = FIRST_BACK_OFF.saturating_mul(2_u32.saturating_pow(doublings));
    delay.min(MAX_BACK_OFF)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_back_off_doubles_from_the_second_failure_up_to_a_limit() {
        let millis: Vec<u128> = (0..10).map(|failures| back_off(failures).as_millis()).collect();
        assert_eq!(millis, [0, 0, 100, 200, 400, 800, 1600, 3200, 5000, 5000]);
        assert_eq!(back_off(u32::MAX), MAX_BACK_OFF);
    }
}
