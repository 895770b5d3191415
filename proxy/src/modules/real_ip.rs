//! `set_real_ip_from` and its companions: taking the client's address from a header that a trusted load
//! balancer has set, or from the PROXY protocol.
//!
//! The address that this module finds becomes `$remote_addr`, which `allow` and `deny` test.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use async_trait::async_trait;
use http::{HeaderMap, HeaderName};
use ipnet::IpNet;
use shmeter_pingora::request::forwarded::reported_client;
use shmeter_pingora::request::head::peer_address;
use shmeter_pingora::syntax::{
    Block, ConfigSnapshot, Context, Directive, DirectiveSpec, Result, Word, address, values,
};
use shmeter_pingora::vars::{Scope, Stage, Text, VariableSpec, append_display};

use crate::http::{Action, Handler, LoadContext, Location, Module, Phase, Request};
use crate::net::ProxyHeader;

#[derive(Clone)]
pub(super) struct RealIp {
    /// The load balancers whose header is believed. If the list is empty, the module is off.
    trusted: Arc<[Trusted]>,
    source: Source,
    /// Whether to skip trusted addresses in the header, for a request that has passed through several load
    /// balancers.
    is_recursive: bool,
}

/// One `set_real_ip_from`.
enum Trusted {
    /// A host name gives a network for each of its addresses.
    Networks(Vec<IpNet>),
    UnixSockets,
}

/// Where the client's address is reported.
#[derive(Clone)]
enum Source {
    Header(HeaderName),
    ProxyProtocol,
}

impl Default for RealIp {
    fn default() -> RealIp {
        RealIp {
            trusted: Arc::default(),
            source: Source::Header(HeaderName::from_static("x-real-ip")),
            is_recursive: false,
        }
    }
}

impl Module for RealIp {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("set_real_ip_from", Context::INHERITED),
        DirectiveSpec::new("real_ip_header", Context::INHERITED),
        DirectiveSpec::new("real_ip_recursive", Context::INHERITED),
    ];

    const VARIABLES: &[VariableSpec] = &[
        VariableSpec::text("realip_remote_addr", Stage::Start, realip_remote_addr),
        VariableSpec::text("realip_remote_port", Stage::Start, realip_remote_port),
    ];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        block.merge_list("set_real_ip_from", &mut self.trusted, |directive| {
            parse_trusted(directive, context.snapshot)
        })?;
        block.merge_value("real_ip_header", &mut self.source, parse_source)?;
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
        let reported = ProxyHeader::of(&request.session).map(|header| header.client);
        match self.find_client(peer, &request.head().headers, reported) {
            Some((address, port)) => request.info.set_client_and_port(address, port),
            // This undoes any address that the server's settings found in the post-read phase.
            None => request.info.clear_client(),
        }
        Ok(Action::Continue)
    }
}

impl RealIp {
    /// Returns the client and port that `headers` name, or that the PROXY protocol has `reported`, if `peer` is
    /// trusted. `peer` is the address that the connection comes from, or `None` on a Unix socket.
    fn find_client(
        &self,
        peer: Option<IpAddr>,
        headers: &HeaderMap,
        reported: Option<SocketAddr>,
    ) -> Option<(IpAddr, Option<u16>)> {
        if !self.is_trusted(peer) {
            return None;
        }
        match &self.source {
            Source::Header(name) => reported_client(headers.get_all(name), |address| {
                self.is_recursive && self.is_trusted(Some(address))
            }),
            Source::ProxyProtocol => reported.map(|client| (client.ip().to_canonical(), Some(client.port()))),
        }
    }

    fn is_trusted(&self, address: Option<IpAddr>) -> bool {
        self.trusted.iter().any(|trusted| match (trusted, address) {
            (Trusted::Networks(networks), Some(address)) => {
                networks.iter().any(|network| network.contains(&address))
            }
            (Trusted::UnixSockets, None) => true,
            _ => false,
        })
    }
}

fn parse_trusted(directive: &Directive, snapshot: &mut ConfigSnapshot) -> Result<Trusted> {
    let [word] = directive.args()?;
    let text = word.text();
    if text == "unix:" {
        return Ok(Trusted::UnixSockets);
    }
    if let Some(network) = address::network(word) {
        return Ok(Trusted::Networks(vec![network]));
    }
    // The resolver would read a mistyped address, such as `10.1`, as some other address.
    let is_host_name = text.contains(char::is_alphabetic) && !text.contains([':', '/']);
    if !is_host_name || text == "all" {
        return Err(word.expected("an address, or a network such as 10.0.0.0/8"));
    }
    let any_port = 1;
    let addresses = address::resolve(word, &address::host_and_port(word, text, any_port)?, snapshot)?;
    Ok(Trusted::Networks(addresses.iter().map(|address| address.ip().into()).collect()))
}

fn parse_source(word: &Word) -> Result<Source> {
    if word.text() == "proxy_protocol" {
        return Ok(Source::ProxyProtocol);
    }
    values::header_name(word).map(Source::Header)
}

/// `$realip_remote_addr` is the address of the connection's peer, whatever any header says.
fn realip_remote_addr(scope: &Scope<'_>, output: &mut Text) {
    match peer_address(scope.session) {
        Some(address) => append_display(address, output),
        None => output.extend_from_slice(b"unix:"),
    }
}

fn realip_remote_port(scope: &Scope<'_>, output: &mut Text) {
    if let Some(address) = scope.session.client_addr().and_then(|address| address.as_inet()) {
        append_display(address.port(), output);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the client for a request from `peer` with `header`, when 10.0.0.0/8 is trusted.
    fn client(peer: &str, header: &str, is_recursive: bool) -> Option<String> {
        let settings = RealIp {
            trusted: [Trusted::Networks(vec!["10.0.0.0/8".parse().unwrap()])].into(),
            is_recursive,
            ..RealIp::default()
        };
        let headers = HeaderMap::from_iter([(HeaderName::from_static("x-real-ip"), header.parse().unwrap())]);
        settings.find_client(peer.parse().ok(), &headers, None).map(|(client, _)| client.to_string())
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
