//! The check for quotas whose totals in the zone may be wrong.

use super::evidence::Evidence;
use crate::admin::api_types::faults::CurrentFault;
use crate::builtin;

pub(super) fn check(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    let mut series = evidence.snapshot.counts(builtin::QUOTA_FAULTS.name, ["quota", "fault"]);
    series.sort_unstable();
    for ([quota, kind], _) in series.into_iter().filter(|&(_, value)| value > 0) {
        let fault = match kind {
            "stale" => CurrentFault::warning(
                "quota_stale",
                format!(
                    "The quota {quota} does not count what other hosts use, as the ledger cannot be read."
                ),
                "Check the store. Until it is back, a tenant can exceed its limit.",
            ),
            "no_room" => CurrentFault::error(
                "quota_no_room",
                format!(
                    "The zone has no room for every tenant of the quota {quota}, so some share one total."
                ),
                "Raise the shm_zone size.",
            ),
            _ => continue,
        };
        faults.push(fault.about(quota));
    }
}
