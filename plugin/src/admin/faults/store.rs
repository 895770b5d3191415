//! The checks for faults of the store (memory or Redis, to which the zone is flushed), of the sink that its
//! rows are shipped to, and of the usage ledger.

use super::evidence::{Evidence, list_first_few};
use crate::admin::api_types::faults::CurrentFault;
use crate::admin::snapshot::{RECONCILE_MISSED, USAGE_DRIFT};

/// The journal, where changes wait for the store, is a fault once it is this many percent full.
const JOURNAL_FULL_PERCENT: u64 = 90;

pub(super) fn check_flush(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    let flush = evidence.flush;
    if !flush.up {
        let summary = match &flush.error {
            Some(error) => format!("The store is down, and changes wait in the zone: {error}"),
            None => "The store is down, and changes wait in the zone.".to_owned(),
        };
        let advice = "Check Redis, and the store's url. The changes are sent once the store answers.";
        faults.push(CurrentFault::error("store_down", summary, advice));
    }
    if flush.backlog_bytes > flush.capacity_bytes / 100 * JOURNAL_FULL_PERCENT && !flush.up {
        faults.push(CurrentFault::error(
            "journal_full",
            "The journal is nearly full. Once it is, new changes lose their time, and events are dropped.",
            "Bring the store back. A larger zone lasts through a longer outage.",
        ));
    }
    if let Some(error) = &flush.ship_error {
        let summary = format!("Rows cannot be shipped to the sink, and wait in the store: {error}");
        let advice = "Check the sink, and its address and credentials. Shipping is tried again by itself.";
        faults.push(CurrentFault::error("sink_failing", summary, advice));
    }
}

pub(super) fn check_data(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    if !evidence.flush.warnings.is_empty() {
        let advice = "Give Redis persistence, enough memory and maxmemory-policy noeviction. \
            Check the totals before you invoice.";
        faults.push(CurrentFault::error("store_data_at_risk", evidence.flush.warnings.join(" "), advice));
    }
}

pub(super) fn check_ledger(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    if !evidence.flush.missing_instances.is_empty() {
        let names = list_first_few(&evidence.flush.missing_instances);
        faults.push(CurrentFault::warning(
            "instances_missing",
            format!("The usage ledger lacks expected hosts: {names}."),
            "Do not invoice yet. Start those hosts, or take them out of expect_instances.",
        ));
    }
    if evidence.total_increase(USAGE_DRIFT) > 0 {
        faults.push(CurrentFault::warning(
            "ledger_corrected",
            "The usage ledger's self-check has found wrong amounts, and corrected them.",
            "See the error log for the tenants, and find out what else writes to the store.",
        ));
    }
    if evidence.total_increase(RECONCILE_MISSED) > 0 {
        faults.push(CurrentFault::warning(
            "ledger_unchecked",
            "The usage ledger's self-check could not run.",
            "See the error log for the cause, and check the store.",
        ));
    }
}
