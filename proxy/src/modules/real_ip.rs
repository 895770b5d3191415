//! `set_real_ip_from` and its companions: taking the client's address from a header that a trusted load
//! balancer has set.
//!
//! The address that this module finds becomes `$remote_addr`, which `allow` and `deny` test.

use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use http::{HeaderMap, HeaderName};
use ipnet::IpNet;
use shmeter_pingora::request::forwarded::forwarded_client;
use shmeter_pingora::request::head::peer_address;
use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word, address, values};
use shmeter_pingora::vars::{Scope, Stage, Text, VariableSpec, append_display};

use crate::http::{Action, Handler, LoadContext, Location, Module, Phase, Request};

#[derive(Clone)]
pub(super) struct RealIp {
    /// The load balancers whose header is believed. If the list is empty, the module is off.
    trusted: Arc<[IpNet]>,
    header: HeaderName,
    /// Whether to skip trusted addresses in the header, for a request that has passed through several load
    /// balancers.
    is_recursive: bool,
}

impl Default for RealIp {
    fn default() -> RealIp {
        RealIp { trusted: Arc::default(), header: HeaderName::from_static("x-real-ip"), is_recursive: false }
    }
}

impl Module for RealIp {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("set_real_ip_from", Context::INHERITED),
        DirectiveSpec::new("real_ip_header", Context::INHERITED),
        DirectiveSpec::new("real_ip_recursive", Context::INHERITED),
    ];

    const VARIABLES: &[VariableSpec] =
        &[VariableSpec::text("realip_remote_addr", Stage::Start, realip_remote_addr)];

    fn merge(&mut self, block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        block.merge_list("set_real_ip_from", &mut self.trusted, parse_trusted_network)?;
        block.merge_value("real_ip_header", &mut self.header, parse_header)?;
        block.merge_value("real_ip_recursive", &mut self.is_recursive, values::switch)
    }

    fn install(&self, location: &mut Location) {
        if self.trusted.is_empty() {
            return;
        }
        // This method runs for each `server` block as well as for each location. The post-read phase comes
        // before a location is chosen, and runs only the server's handlers. It gives the right address to a
        // request that reaches no location. The rewrite phase then runs only the chosen location's handlers,
        // which replace that address according to the location's own settings.
        location.add_handler(Phase::PostRead, self.clone());
        location.add_handler(Phase::Rewrite, self.clone());
    }
}

#[async_trait]
impl Handler for RealIp {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        let peer = peer_address(&request.session);
        match peer.and_then(|peer| self.find_client(peer, &request.head().headers)) {
            Some(client) => request.info.set_client(client),
            // This undoes any address that the server's settings found in the post-read phase.
            None => request.info.clear_client(),
        }
        Ok(Action::Continue)
    }
}

impl RealIp {
    /// Returns the client that `headers` name, if `peer`, the address that the connection comes from, is
    /// trusted.
    fn find_client(&self, peer: IpAddr, headers: &HeaderMap) -> Option<IpAddr> {
        forwarded_client(peer, headers.get_all(&self.header), &self.trusted, self.is_recursive)
    }
}

fn parse_trusted_network(directive: &Directive) -> Result<IpNet> {
    let [word] = directive.args()?;
    address::network(word).ok_or_else(|| word.expected("an address, or a network such as 10.0.0.0/8"))
}

fn parse_header(word: &Word) -> Result<HeaderName> {
    if word.text() == "proxy_protocol" {
        return Err(word.error("the PROXY protocol is not supported; name a header"));
    }
    values::header_name(word)
}

/// `$realip_remote_addr` is the address of the connection's peer, whatever any header says.
fn realip_remote_addr(scope: &Scope<'_>, output: &mut Text) {
    if let Some(address) = peer_address(scope.session) {
        append_display(address, output);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the client for a request from `peer` with `header`, when 10.0.0.0/8 is trusted.
    fn client(peer: &str, header: &str, is_recursive: bool) -> Option<String> {
        let settings =
            RealIp { trusted: ["10.0.0.0/8".parse().unwrap()].into(), is_recursive, ..RealIp::default() };
        let headers = HeaderMap::from_iter([(settings.header.clone(), header.parse().unwrap())]);
        settings.find_client(peer.parse().unwrap(), &headers).map(|client| client.to_string())
    }

    #[test]
    fn only_a_trusted_peer_can_name_the_client() {
        assert_eq!(client("10.0.0.1", "192.0.2.7:4000", false).unwrap(), "192.0.2.7");
        assert_eq!(client("192.0.2.9", "192.0.2.7", false), None);
    }

    #[test]
    fn a_recursive_search_stops_at_the_last_address_that_is_not_trusted() {
        let header = "198.51.100.1, 192.0.2.7, 10.0.0.2";
        assert_eq!(client("10.0.0.1", header, false).unwrap(), "10.0.0.2");
        assert_eq!(client("10.0.0.1", header, true).unwrap(), "192.0.2.7");
    }
}
