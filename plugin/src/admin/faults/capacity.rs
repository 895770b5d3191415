//! Faults of things that are running out: certificates, file descriptors, and room for routes.

use shmeter::Value;

use super::evidence::Evidence;
use crate::admin::api_types::faults::CurrentFault;
use crate::builtin;

/// A certificate is a fault for this long before it expires. The supplied alerts use the same time.
const CERTIFICATE_NOTICE_DAYS: u64 = 14;
const SECONDS_PER_DAY: u64 = 86_400;
/// The share of its limit on descriptors from which a process is a fault.
const HIGH_DESCRIPTOR_USAGE: f64 = 0.8;

pub(super) fn check_certificates(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    const ADVICE: &str = "Renew the certificate, and then reload.";
    let now = evidence.snapshot.time_ms / 1000;
    let expiries = evidence.snapshot.counts(builtin::CERTIFICATE_EXPIRY.name, ["file", "subject"]);
    for ([file, subject], expiry) in expiries {
        let certificate = format!("The certificate of {subject} in {file}");
        let fault = if expiry <= now {
            CurrentFault::error("certificate_expired", format!("{certificate} has expired."), ADVICE)
        } else if expiry < now + CERTIFICATE_NOTICE_DAYS * SECONDS_PER_DAY {
            let summary = format!("{certificate} expires within {CERTIFICATE_NOTICE_DAYS} days.");
            CurrentFault::warning("certificate_expiring", summary, ADVICE)
        } else {
            continue;
        };
        faults.push(fault.about(&format!("{subject} in {file}")));
    }
}

pub(super) fn check_descriptors(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    for ([role], usage) in evidence.snapshot.series(builtin::PROCESS_FD_USAGE.name, ["role"]) {
        if matches!(*usage, Value::Gauge(share) if share > HIGH_DESCRIPTOR_USAGE) {
            let summary = format!("A process with the role {role} has nearly used up its file descriptors.");
            let advice = "At the limit it accepts no connection. Raise worker_rlimit_nofile, or add writers.";
            faults.push(CurrentFault::warning("descriptors_running_out", summary, advice).about(role));
        }
    }
}

pub(super) fn check_routes(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    if evidence.total_increase(builtin::ROUTE_OVERFLOWS.name) > 0 {
        let summary = "Requests are counted under the route \"other\", because max_routes is reached.";
        let advice = "Merge the routes that you do not need with a map, or raise max_routes.";
        faults.push(CurrentFault::warning("route_limit", summary, advice));
    }
}
