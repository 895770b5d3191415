//! All the logs of this process together, for writing out their last lines before the process exits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::queue::Queue;

const FLUSH_POLL_INTERVAL: Duration = Duration::from_millis(1);

static QUEUES: Mutex<Vec<Arc<Queue>>> = Mutex::new(Vec::new());

pub(super) fn register(queue: Arc<Queue>) {
    let mut queues = QUEUES.lock();
    queues.retain(|queue| !queue.is_finished());
    queues.push(queue);
}

/// Returns the queue of every log that is open, or that has been closed with work left.
pub(super) fn queues() -> Vec<Arc<Queue>> {
    QUEUES.lock().clone()
}

/// Has every log write the lines that it holds back, and returns whether any is still at work on its lines.
/// A log whose destination has taken nothing for a second does not count as being at work.
pub(crate) fn poll_flush() -> bool {
    let mut is_any_at_work = false;
    for queue in queues() {
        is_any_at_work |= queue.poll_flush();
    }
    is_any_at_work
}

/// Blocks until [`poll_flush`] returns false, but for no longer than `timeout`.
pub(crate) fn flush(timeout: Duration) {
    let began = Instant::now();
    while poll_flush() && began.elapsed() < timeout {
        std::thread::sleep(FLUSH_POLL_INTERVAL);
    }
}

/// Counts every line that has not been written as dropped, because the process is about to exit.
pub(crate) fn drop_unwritten_lines() {
    for queue in queues() {
        queue.drop_unwritten_lines();
    }
}
