//! The check for a `limit_req_zone` or a `limit_conn_zone` that has no room for new keys.

use super::evidence::Evidence;
use crate::admin::api_types::faults::CurrentFault;
use crate::builtin;

pub(super) fn check_room(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    for ([zone], _) in evidence.increases(builtin::LIMIT_OVERFLOWS.name, ["zone"]) {
        let summary = format!("The limit zone {zone} has no room for new keys, so they share one limit.");
        let advice = "Raise the size of the limit zone, or the shm_zone size if that is full.";
        faults.push(CurrentFault::warning("limit_zone_full", summary, advice).about(zone));
    }
}
