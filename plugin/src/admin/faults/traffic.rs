//! The checks for faults of the upstream servers, and of the clients' TLS handshakes.

use std::collections::{BTreeMap, HashSet};

use super::evidence::{Evidence, list_first_few};
use crate::admin::api_types::faults::CurrentFault;
use crate::builtin;

/// Any public port gets some bad handshakes. They are a fault once there is one for this many requests.
const REQUESTS_PER_FAILED_HANDSHAKE: u64 = 20;

#[derive(Default)]
struct Servers<'a> {
    down: Vec<&'a str>,
    up_count: usize,
}

/// A server that the conf marks `down` is out of use on purpose, and is left out.
pub(super) fn check_upstreams(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    let disabled: HashSet<[&str; 2]> = evidence.snapshot.disabled_servers();
    let mut by_upstream: BTreeMap<&str, Servers<'_>> = BTreeMap::new();
    for ([upstream, server], up) in
        evidence.snapshot.counts(builtin::UPSTREAM_UP.name, ["upstream", "server"])
    {
        let servers = by_upstream.entry(upstream).or_default();
        if up > 0 {
            servers.up_count += 1;
        } else if !disabled.contains(&[upstream, server]) {
            servers.down.push(server);
        }
    }

    for (upstream, mut servers) in by_upstream {
        if servers.down.is_empty() {
            continue;
        }
        servers.down.sort_unstable();
        let names = list_first_few(&servers.down);
        let advice = "Check the server. If it is out of use on purpose, mark it down in the conf.";
        let fault = if servers.up_count == 0 {
            CurrentFault::error(
                "server_down",
                format!("Every server of {upstream} is down: {names}."),
                advice,
            )
        } else {
            let subject = if servers.down.len() == 1 { "A server" } else { "Servers" };
            let verb = if servers.down.len() == 1 { "is" } else { "are" };
            CurrentFault::warning(
                "server_down",
                format!("{subject} of {upstream} {verb} down: {names}."),
                advice,
            )
        };
        faults.push(fault.about(upstream));
    }
}

pub(super) fn check_handshakes(evidence: &Evidence<'_>, faults: &mut Vec<CurrentFault>) {
    let by_reason = evidence.increases(builtin::TLS_HANDSHAKE_FAILURES.name, ["reason"]);
    let Some(&([reason], _)) = by_reason.iter().max_by_key(|(_, count)| *count) else { return };
    let failures = evidence.total_increase(builtin::TLS_HANDSHAKE_FAILURES.name);
    if failures.saturating_mul(REQUESTS_PER_FAILED_HANDSHAKE)
        < evidence.total_increase(builtin::REQUESTS.name)
    {
        return;
    }
    let advice = match reason {
        "certificate_refused" | "closed" => {
            "Check the certificate's names, its expiry and its intermediates."
        }
        "incompatible" => "Check that ssl_protocols and ssl_ciphers suit the clients.",
        "not_tls" => "Check for clients, or a load balancer, that send plain HTTP to a TLS port.",
        _ => "At the level info, the error log has each client's address and the cause.",
    };
    let summary = format!("Clients' TLS handshakes are failing, most for the reason {reason}.");
    faults.push(CurrentFault::warning("tls_handshakes_failing", summary, advice));
}
