//! Works out the list of current faults, which the status page, `shmeter status` and the API all show.
//!
//! A *check* is a function that looks at the [`Evidence`] and adds the faults that it finds. A check keeps no
//! state, so a fault clears as soon as its evidence has gone.
//!
//! To add a kind of fault, write a check, add it to [`CHECKS`], and describe the kind in
//! `docs/reference/faults.md`.

mod capacity;
mod evidence;
mod increases;
mod limits;
mod push;
mod quotas;
mod store;
mod traffic;
mod workers;
mod zone;

pub(super) use self::evidence::Evidence;
pub(super) use self::increases::RecentIncreases;
use crate::admin::api_types::faults::CurrentFault;

type Check = fn(&Evidence<'_>, &mut Vec<CurrentFault>);

/// Every check. Faults of the same severity are listed in this order.
const CHECKS: &[Check] = &[
    workers::check_writers,
    workers::check_restarts,
    workers::check_threads,
    workers::check_reload,
    workers::check_logs,
    capacity::check_certificates,
    capacity::check_descriptors,
    capacity::check_routes,
    store::check_flush,
    store::check_data,
    store::check_ledger,
    quotas::check,
    push::check_targets,
    zone::check_space,
    zone::check_writes,
    limits::check_room,
    traffic::check_upstreams,
    traffic::check_handshakes,
];

/// Runs every check. The caller sorts the faults, and finds out since when each has lasted.
pub(super) fn find(evidence: &Evidence<'_>) -> Vec<CurrentFault> {
    let mut faults = Vec::new();
    for check in CHECKS {
        check(evidence, &mut faults);
    }
    faults
}
