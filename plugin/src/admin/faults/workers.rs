//! The checks for faults of the worker processes, of reloads and of the logs.

use std::time::Duration;

use super::evidence::Evidence;
use super::increases::RECENT;
use crate::admin::api_types::faults::CurrentFault;
use crate::admin::api_types::history::EventKind;
use crate::admin::workers::Fault;
use crate::builtin;

pub(super) fn check_writers(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    if evidence.workers.lacks_writers {
        faults.push(CurrentFault::error(
            "no_writers",
            "No writer is running, so no request is answered.",
            "The master keeps starting new writers. See the error log for why they exit.",
        ));
    }
}

/// Restarts come from the master's events and not from their counter, because a reader that replaces another
/// never sees that counter rise.
pub(super) fn check_restarts(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    let is_recent = |kind| {
        let mut events = evidence.events.iter().filter(|event| event.kind == kind);
        events.any(|event| Duration::from_millis(event.end_ms.abs_diff(evidence.snapshot.time_ms)) < RECENT)
    };
    let advice = "See the error log for the cause. If there is none, look for the kernel's OOM killer.";
    if is_recent(EventKind::WriterRestart) {
        let summary = "A writer has failed and been replaced, which may have cut requests off.";
        faults.push(CurrentFault::error("worker_restarted", summary, advice).about("writer"));
    }
    if is_recent(EventKind::ReaderRestart) {
        let fault = if evidence.conf.flushes_to_memory() {
            let summary =
                "A reader has failed and been replaced, and the memory store may have been lost with it.";
            let advice =
                "See the error log for the cause. To keep usage and rows through a crash, use Redis.";
            CurrentFault::error("worker_restarted", summary, advice)
        } else {
            CurrentFault::warning("worker_restarted", "A reader has failed and been replaced.", advice)
        };
        faults.push(fault.about("reader"));
    }
}

pub(super) fn check_threads(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    for ([role, fault], _) in evidence.increases(builtin::WORKER_FAULTS.name, ["role", "fault"]) {
        let fault = if fault == Fault::Hang.as_str() {
            let advice = "See the error log. Look for a stopped process, a blocked disk, or a lack of CPU.";
            CurrentFault::error("worker_hung", format!("A thread of a {role} has hung."), advice)
        } else {
            let advice =
                "The error log has the panic's message. Please report it, unless it is from your own code.";
            CurrentFault::error("worker_panicked", format!("A thread of a {role} has panicked."), advice)
        };
        faults.push(fault.about(role));
    }
}

pub(super) fn check_reload(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    if !evidence.snapshot.last_reload_successful() {
        faults.push(CurrentFault::warning(
            "reload_failed",
            "The last reload or upgrade failed, so an older conf is running.",
            "Run shmeter -t to see the error, mend the conf, and reload again.",
        ));
    }
}

pub(super) fn check_logs(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    for ([log], _) in evidence.increases(builtin::LOG_LINES_DROPPED.name, ["log"]) {
        let summary = format!("Log lines are being dropped, because an {log} log is blocked, slow or full.");
        let advice = "Check the log's disk, or the program that reads the log.";
        faults.push(CurrentFault::warning("log_lines_dropped", summary, advice).about(log));
    }
}
