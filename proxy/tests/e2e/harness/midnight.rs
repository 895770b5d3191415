//! Keeping tests of the usage ledger from running across midnight.

use std::time::Duration;

const SECONDS_PER_DAY: i64 = 86_400;

/// The longest that a test of the ledger is expected to run.
const MARGIN_SECONDS: i64 = 150;

/// If midnight UTC is near, waits until it has passed. Otherwise returns at once.
///
/// The ledger counts a tenant's requests by the UTC day, so a test that ran across midnight would
/// see its totals start again from zero.
pub fn avoid_midnight() {
    while jiff::Timestamp::now().as_second() % SECONDS_PER_DAY > SECONDS_PER_DAY - MARGIN_SECONDS {
        std::thread::sleep(Duration::from_secs(1));
    }
}
