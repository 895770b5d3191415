//! Keeping the ledger's months up to date while hosts of the first release share it, and after taking it
//! over.
//!
//! This release adds each flow to its day and to its month in one step. The first release adds only to the
//! day, and later drops that day. So every host asks the store once a second to add to the months whatever
//! they lack. This cannot be left to [reconciling](super::reconcile), which a host of the first release may
//! always win the turn to do. Without such hosts, the store answers at once that there is nothing to add.

use std::time::{Duration, Instant};

use super::state::LedgerState;
use crate::flush::context::FlushContext;
use crate::store::ledger::{Gap, Ledger};
use crate::store::{Result, StoreError};
use crate::util::throttle::Throttle;

/// The time from the start of one regular update to the start of the next.
const UPDATE_INTERVAL: Duration = Duration::from_secs(1);
/// The most that a regular update may take, which bounds its share of Redis's time. Falling behind does no
/// harm for as long as days are kept, because reads include what the months still lack.
const UPDATE_TIMEOUT: Duration = Duration::from_millis(50);

/// Brings the months up to date, or as near as `timeout` allows. Returns the days that the months may lack.
pub(super) fn update_months(
    context: &FlushContext,
    state: &LedgerState,
    ledger: &dyn Ledger,
    timeout: Duration,
) -> Result<Vec<Gap>> {
    let began = Instant::now();
    loop {
        let retention = state.retention(context.settings.clock.now());
        let status = ledger.update_months(retention.today, retention.first_day)?;
        if status.is_up_to_date || began.elapsed() >= timeout || !context.lifecycle.is_running() {
            return Ok(status.gaps);
        }
    }
}

/// Makes the regular updates, on the usage thread.
pub(super) struct MonthUpdater<'a> {
    context: &'a FlushContext,
    state: &'a LedgerState,
    ledger: &'a dyn Ledger,
    next_update: Instant,
    failure_log: Throttle,
}

impl<'a> MonthUpdater<'a> {
    pub(super) fn new(context: &'a FlushContext, state: &'a LedgerState, ledger: &'a dyn Ledger) -> Self {
        MonthUpdater { context, state, ledger, next_update: Instant::now(), failure_log: Throttle::default() }
    }

    /// Updates the months if it is time to. Returns how long it is until the next update.
    pub(super) fn run_if_due(&mut self) -> Duration {
        if Instant::now() >= self.next_update {
            self.next_update = Instant::now() + UPDATE_INTERVAL;
            match update_months(self.context, self.state, self.ledger, UPDATE_TIMEOUT) {
                // The flush reports a store that is down.
                Ok(_) | Err(StoreError::Unavailable(_)) => {}
                Err(error) => {
                    if self.failure_log.allow() {
                        log::error!("usage: cannot bring the months up to date: {error}");
                    }
                }
            }
        }
        self.next_update.saturating_duration_since(Instant::now())
    }
}
