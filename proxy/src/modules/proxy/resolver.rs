//! `resolver` and `resolver_timeout`, for the host names that a `proxy_pass` with variables comes to.

use std::sync::Arc;
use std::time::Duration;

use shmeter_pingora::syntax::{Block, ConfigSnapshot, Directive, Result, address, values};

use crate::upstream::{NameServers, Resolver};

const DNS_PORT: u16 = 53;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct ResolverSettings {
    /// The blocks that inherit one `resolver` share its cache.
    pub(super) resolver: Option<Arc<Resolver>>,
    pub(super) timeout: Duration,
}

impl Default for ResolverSettings {
    fn default() -> ResolverSettings {
        ResolverSettings { resolver: None, timeout: DEFAULT_TIMEOUT }
    }
}

impl ResolverSettings {
    pub(super) fn merge(&mut self, block: Block<'_>, snapshot: &mut ConfigSnapshot) -> Result<()> {
        if let Some(directive) = block.single("resolver")? {
            self.resolver = Some(Arc::new(read_resolver(directive, snapshot)?));
        }
        block.merge_value("resolver_timeout", &mut self.timeout, values::positive_time)
    }
}

/// Reads `resolver ADDRESS... [valid=TIME] [ipv4=on|off] [ipv6=on|off]`.
fn read_resolver(directive: &Directive, snapshot: &mut ConfigSnapshot) -> Result<Resolver> {
    let mut servers = NameServers { addresses: Vec::new(), wants_ipv4: true, wants_ipv6: true };
    let mut valid = None;
    for word in directive.args_between(1, Directive::ANY_NUMBER)? {
        if let Some(time) = word.parameter("valid") {
            // As in nginx, `valid=0` leaves the time to each answer.
            valid = Some(values::time(&time)?).filter(|time| !time.is_zero());
        } else if let Some(switch) = word.parameter("ipv4") {
            servers.wants_ipv4 = values::switch(&switch)?;
        } else if let Some(switch) = word.parameter("ipv6") {
            servers.wants_ipv6 = values::switch(&switch)?;
        } else if word.text().contains('=') {
            return Err(word.unsupported_parameter());
        } else {
            let host_and_port = address::host_and_port(word, word.text(), DNS_PORT)?;
            servers.addresses.extend(address::resolve(word, &host_and_port, snapshot)?);
        }
    }
    if servers.addresses.is_empty() {
        return Err(directive.error("\"resolver\" needs the address of a name server"));
    }
    if !servers.wants_ipv4 && !servers.wants_ipv6 {
        return Err(directive.error("\"ipv4\" and \"ipv6\" cannot both be off"));
    }
    Ok(Resolver::new(servers, valid))
}
