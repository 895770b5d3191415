//! Sending the messages about a request to the error logs of its `server` or `location`.
//!
//! Code that logs knows nothing of this. Each request runs within one Tokio task, which stays on one thread. So
//! the request's logs are noted under the id of that task, and the logger looks the current task up.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use log::{Level, LevelFilter};
use tokio::task;

use super::destination::Destination;
use super::handle::Log;

thread_local! {
    static LOGS_BY_TASK: RefCell<HashMap<task::Id, &'static [RequestLog]>> = RefCell::default();
}

/// A destination that `error_log` names inside `http`. All the blocks that name it share this.
pub(crate) struct RequestLogFile {
    pub(crate) destination: Destination,
    /// Set when a writer starts.
    pub(crate) log: OnceLock<Log>,
}

/// One `error_log` inside `http`.
#[derive(Clone)]
pub(crate) struct RequestLog {
    pub(crate) file: Arc<RequestLogFile>,
    pub(crate) level: LevelFilter,
}

/// Sends the current task's messages to `logs` from now on. If there are none, the messages go to the logs of
/// the whole instance again.
pub(crate) fn choose_request_logs(logs: &'static [RequestLog]) {
    let Some(task) = task::try_id() else { return };
    LOGS_BY_TASK.with_borrow_mut(|logs_by_task| match logs {
        [] => logs_by_task.remove(&task),
        _ => logs_by_task.insert(task, logs),
    });
}

/// Returns the logs that have been chosen for the current task, so that they can be chosen again later.
pub(crate) fn chosen_request_logs() -> &'static [RequestLog] {
    let Some(task) = task::try_id() else { return &[] };
    LOGS_BY_TASK.with_borrow(|logs_by_task| logs_by_task.get(&task).copied().unwrap_or_default())
}

/// Writes `line` to the logs that have been chosen for the current task. Returns false if there are none.
pub(crate) fn write_to_request_logs(line: &[u8], level: Level) -> bool {
    let Some(task) = task::try_id() else { return false };
    // A thread that is ending may log after its table has been dropped.
    let found = LOGS_BY_TASK.try_with(|logs_by_task| logs_by_task.try_borrow().ok()?.get(&task).copied());
    let Ok(Some(logs)) = found else { return false };
    for wanted in logs.iter().filter(|wanted| level <= wanted.level) {
        if let Some(log) = wanted.file.log.get() {
            log.write(line, Some(level));
        }
    }
    true
}
