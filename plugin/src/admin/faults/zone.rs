//! The checks for faults of the zone (the shared-memory file that holds the metrics), and of writes to it.

use super::evidence::Evidence;
use crate::admin::api_types::faults::CurrentFault;
use crate::admin::snapshot::METRIC_ERRORS;

/// The zone is a fault once it is this many percent full.
const ZONE_FULL_PERCENT: u64 = 90;
/// The `metric` label under which errors in metering usage are counted.
const USAGE_LABEL: &str = "usage";
/// The `metric` label under which errors in reading the token counts of LLM replies are counted.
const LLM_USAGE_LABEL: &str = "llm_usage";

pub(super) fn check_space(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    let snapshot = evidence.snapshot;
    if snapshot.space.taken() >= snapshot.space.size / 100 * ZONE_FULL_PERCENT {
        let advice = "Raise the shm_zone size, set expire, or drop a label of the largest metric.";
        let largest = snapshot.metrics.iter().max_by_key(|metric| metric.count);
        faults.push(CurrentFault {
            metric: largest.map(|largest| largest.metric.name.clone()),
            ..CurrentFault::error("zone_full", "The zone is nearly full.", advice)
        });
    }
    if snapshot.space.stalled > 0 {
        faults.push(CurrentFault::warning(
            "writer_stalled",
            "A process is stopped in the middle of a write, so no space in the zone can be freed.",
            "Let the process continue, or kill it.",
        ));
    }
}

pub(super) fn check_writes(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    for ([metric, reason], _) in evidence.increases(METRIC_ERRORS, ["metric", "reason"]) {
        if metric == LLM_USAGE_LABEL {
            faults.extend(llm_usage_fault(reason));
            continue;
        }
        let (outcome, advice) = match reason {
            "series_limit" if metric == USAGE_LABEL => {
                ("go to _overflow".to_owned(), "Raise max_tenants or max_resources.")
            }
            "series_limit" => {
                let limit = evidence.conf.metrics.series_limits().find(|&(name, _)| name == metric);
                let limit = limit.map_or(String::new(), |(_, limit)| format!(" of {limit}"));
                (format!("overflow its max_series{limit}"), "Raise max_series, set expire, or drop a label.")
            }
            "zone_full" => {
                ("find the zone full".to_owned(), "Raise the shm_zone size, set expire, or drop a label.")
            }
            "bad_value" => {
                ("are dropped for a bad value".to_owned(), "Check what the value's variables hold.")
            }
            "label_count" => (
                "are dropped for the wrong number of labels".to_owned(),
                "Mend the code that writes the metric.",
            ),
            "event_limit" => (
                "are dropped, because too many events wait".to_owned(),
                "Check the store, give it a sink, or raise the shm_zone size.",
            ),
            "store_refused" => ("are refused by the store".to_owned(), "Check the metric's value."),
            // The other reasons count what Redis has lost, which is a fault of the store.
            _ => continue,
        };
        let is_in_zone = evidence.snapshot.metrics.iter().any(|other| other.metric.name == metric);
        let fault =
            CurrentFault::warning(reason_kind(reason), format!("Writes to {metric} {outcome}."), advice);
        faults.push(CurrentFault { metric: is_in_zone.then(|| metric.to_owned()), ..fault.about(metric) });
    }
}

fn llm_usage_fault(reason: &str) -> Option<CurrentFault> {
    match reason {
        "no_usage" => Some(CurrentFault::error(
            "llm_no_usage",
            "LLM replies have no token counts, so they are not billed.",
            "The error log names the paths. Give a path that never reports tokens llm_usage off.",
        )),
        "cut_short" => Some(CurrentFault::error(
            "llm_cut_short",
            "LLM replies end before their final token counts, so they are not billed in full.",
            "Set proxy_ignore_client_abort on, and check the upstream.",
        )),
        "unreadable_request" => Some(CurrentFault::warning(
            "llm_unreadable_request",
            "LLM streams are refused, because their requests are not JSON in UTF-8.",
            "The error log names the requests.",
        )),
        _ => None,
    }
}

/// A reason for failed writes is also their kind of fault, unless the zone's own fault has that name.
fn reason_kind(reason: &str) -> &str {
    if reason == "zone_full" { "no_room_for_series" } else { reason }
}
