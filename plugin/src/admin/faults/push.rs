//! The checks for faults of the targets that metrics are pushed to.

use super::evidence::Evidence;
use crate::admin::api_types::faults::CurrentFault;
use crate::builtin;

pub(super) fn check_targets(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    let mut failing = Vec::new();
    for ([target], up) in evidence.snapshot.counts(builtin::PUSH_UP.name, ["target"]) {
        if up == 0 {
            failing.push(target);
        }
    }
    failing.sort_unstable();
    for &target in &failing {
        let summary = format!("Pushes to {target} are failing.");
        let advice =
            "Check the target, and the push directive's URL and headers. The error log has the cause.";
        faults.push(CurrentFault::error("push_failing", summary, advice).about(target));
    }

    for ([target, reason], _) in evidence.increases(builtin::PUSH_ERRORS.name, ["target", "reason"]) {
        let fault = match reason {
            // A target that is down also falls behind, which needs no fault of its own.
            _ if failing.contains(&target) => continue,
            "late" => CurrentFault::warning(
                "push_late",
                format!("A push to {target} has taken longer than its interval."),
                "Raise every= in the push directive, or drop some series.",
            ),
            "marks_dropped" => CurrentFault::warning(
                "push_marks_dropped",
                format!("Series have ended faster than {target} could be told."),
                "The target shows them until its own timeout. If this goes on, drop the label that changes most.",
            ),
            _ => continue,
        };
        faults.push(fault.about(target));
    }
}
