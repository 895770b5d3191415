//! Starting, waking and stopping the background threads of a flush.
//!
//! The threads are spawned early, and wait until their process becomes the active reader, which is the one
//! that holds the zone's reclaimer lock. From then on each thread alternates between work and sleep. All of
//! them sleep on the one condition variable here, so that a request to stop ends every sleep at once.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::util::watchdog;

/// How far a flush has got in its life. A flush never goes back to an earlier stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    /// This process is not the active reader yet, so the threads wait.
    #[default]
    Standby,
    /// This process is the active reader.
    Running,
    /// Nothing more is flushed. If the store would be lost with the process, all its rows are shipped.
    FinalShipment,
    /// Every thread is to exit as soon as it can.
    Stopped,
}

/// The current [`Stage`], and the means to sleep until it changes or some other condition holds.
///
/// A thread that changes what another thread's condition reads must then call [`Lifecycle::wake_all`].
/// Conditions run under this type's lock and may take other locks. The caller of `wake_all` must hold none of
/// those other locks, or the two threads could deadlock.
#[derive(Default)]
pub(crate) struct Lifecycle {
    stage: Mutex<Stage>,
    wakeup: Condvar,
}

impl Lifecycle {
    pub(crate) fn stage(&self) -> Stage {
        *self.stage.lock()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.stage() == Stage::Running
    }

    /// Moves to `stage`, and wakes every sleeping thread.
    pub(crate) fn set_stage(&self, stage: Stage) {
        *self.stage.lock() = stage;
        self.wakeup.notify_all();
    }

    /// Makes every sleeping thread check its condition again.
    pub(crate) fn wake_all(&self) {
        // Without the lock, a thread that has checked its condition but is not yet asleep would miss this.
        let _stage = self.stage.lock();
        self.wakeup.notify_all();
    }

    /// Blocks until the flush starts running, or is stopped without ever having run.
    pub(crate) fn wait_for_start(&self) {
        let mut stage = self.stage.lock();
        watchdog::waiting(|| self.wakeup.wait_while(&mut stage, |stage| *stage == Stage::Standby));
    }

    /// Sleeps for `duration`, or until the flush is no longer running.
    pub(crate) fn sleep(&self, duration: Duration) {
        self.sleep_until(duration, || false);
    }

    /// Sleeps until `condition` holds, the flush is no longer running, or `timeout` has passed.
    pub(crate) fn sleep_until(&self, timeout: Duration, condition: impl Fn() -> bool) {
        self.wait_until(timeout, |stage| stage != Stage::Running || condition());
    }

    /// Blocks, in any stage, until `condition` holds or `timeout` has passed. Returns the stage then.
    pub(crate) fn wait_until(&self, timeout: Duration, condition: impl Fn(Stage) -> bool) -> Stage {
        let mut stage = self.stage.lock();
        watchdog::waiting(|| self.wakeup.wait_while_for(&mut stage, |stage| !condition(*stage), timeout));
        *stage
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::thread;
    use std::time::Instant;

    use super::*;

    const LONG_TIMEOUT: Duration = Duration::from_secs(60);

    /// Sleeps on a running flush, calls `interrupt` from another thread once the sleep has begun, and
    /// asserts that the sleep ends before its timeout.
    fn assert_sleep_is_ended_by(interrupt: impl Fn(&Lifecycle, &AtomicBool) + Sync) {
        let lifecycle = Lifecycle::default();
        lifecycle.set_stage(Stage::Running);
        let has_checked = AtomicBool::new(false);
        let condition = AtomicBool::new(false);
        let began = Instant::now();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !has_checked.load(SeqCst) {
                    thread::yield_now();
                }
                interrupt(&lifecycle, &condition);
            });
            lifecycle.sleep_until(LONG_TIMEOUT, || {
                let holds = condition.load(SeqCst);
                has_checked.store(true, SeqCst);
                holds
            });
        });
        assert!(began.elapsed() < LONG_TIMEOUT);
    }

    #[test]
    fn a_sleep_ends_when_its_condition_comes_true() {
        assert_sleep_is_ended_by(|lifecycle, condition| {
            condition.store(true, SeqCst);
            lifecycle.wake_all();
        });
    }

    #[test]
    fn a_sleep_ends_when_the_flush_stops() {
        assert_sleep_is_ended_by(|lifecycle, _| lifecycle.set_stage(Stage::Stopped));
    }
}
