//! The `allow` and `deny` directives, which admit or refuse clients by their address.
//!
//! The `metrics` block uses these rules for its listener, and the proxy uses them for its locations.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use crate::syntax::{Block, Result, address};

/// A block's `allow` and `deny` directives, in order. The first rule that matches a client decides, and a
/// client that matches no rule is admitted.
#[derive(Clone, Debug, Default)]
pub struct AccessRules(Arc<[Rule]>);

#[derive(Debug)]
struct Rule {
    allows: bool,
    clients: Clients,
}

#[derive(Debug)]
enum Clients {
    All,
    Network(IpNet),
    OnUnixSockets,
}

impl AccessRules {
    /// Reads the `allow` and `deny` directives of `block`.
    pub fn read(block: Block<'_>) -> Result<AccessRules> {
        let mut rules = Vec::new();
        for directive in block.all_of(["allow", "deny"]) {
            let [word] = directive.args()?;
            let clients = match (word.text(), address::network(word)) {
                (_, Some(network)) => Clients::Network(network),
                ("all", _) => Clients::All,
                ("unix:", _) => Clients::OnUnixSockets,
                _ => return Err(word.expected("an address, a network such as 10.0.0.0/8, or \"all\"")),
            };
            rules.push(Rule { allows: directive.name.text() == "allow", clients });
        }
        Ok(AccessRules(rules.into()))
    }

    /// Returns whether there are no rules, in which case every client is admitted.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether the rules admit `client`. A client with no IP address matches only `unix:` and `all`.
    pub fn admits(&self, client: Option<IpAddr>) -> bool {
        self.decide(client).unwrap_or(true)
    }

    /// Returns whether the first rule that matches `client` is an `allow`, or `None` if no rule matches.
    pub fn decide(&self, client: Option<IpAddr>) -> Option<bool> {
        self.0.iter().find(|rule| rule.matches(client)).map(|rule| rule.allows)
    }
}

impl Rule {
    fn matches(&self, client: Option<IpAddr>) -> bool {
        match self.clients {
            // `to_canonical` lets an IPv4 rule match an IPv4 client that arrived on an IPv6 socket.
            Clients::Network(network) => {
                client.is_some_and(|client| network.contains(&client.to_canonical()))
            }
            Clients::OnUnixSockets => client.is_none(),
            Clients::All => true,
        }
    }
}
