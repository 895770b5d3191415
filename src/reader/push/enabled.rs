//! Waits for the last requests of the push when a reclaim loop stops.

use std::thread;
use std::time::Duration;

use crate::push::pushers::Pushers;
use crate::reader::deadline::Deadline;
use crate::reader::shutdown::StopMode;
use crate::util::watchdog;

/// How long the last requests may go without progress.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the last requests may take in all.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Has each target's last requests sent, as far as the time allows.
///
/// Call this after giving up the reclaimer lock, so that a slow target does not hold up the next reader's flush.
pub(in crate::reader) fn stop(pushers: &Pushers, mode: StopMode) {
    pushers.begin_stop(mode == StopMode::Finish);
    let mut stall = Deadline::after_stall(STALL_TIMEOUT);
    let mut limit = Deadline::fixed(TOTAL_TIMEOUT);
    loop {
        let unfinished = pushers.unfinished_targets();
        if unfinished.is_empty() {
            return;
        }
        if stall.has_passed(pushers.progress()) || limit.has_passed(0) {
            log::warn!(
                "the last samples for {} are not sent, because time has run out",
                unfinished.join(" and ")
            );
            return;
        }
        watchdog::waiting(|| thread::sleep(POLL_INTERVAL));
    }
}
