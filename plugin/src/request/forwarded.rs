//! Finding the client's address in a header such as `X-Forwarded-For`, which load balancers have set.

use std::net::{IpAddr, SocketAddr};

use http::HeaderValue;
use http::header::GetAll;
use ipnet::IpNet;

/// Returns the client that the `lines` of a header name, if the request comes from a `peer` that is in one
/// of the `trusted` networks. With `is_recursive`, trusted addresses in the header are skipped too.
///
/// The header is read from its end. Each load balancer appends the address that it saw, while the start of
/// the header is whatever the client chose to send.
pub fn forwarded_client(
    peer: IpAddr,
    lines: GetAll<'_, HeaderValue>,
    trusted: &[IpNet],
    is_recursive: bool,
) -> Option<IpAddr> {
    let is_trusted = |address: IpAddr| trusted.iter().any(|network| network.contains(&address));
    if !is_trusted(peer) {
        return None;
    }
    let (address, _port) = reported_client(lines, |address| is_recursive && is_trusted(address))?;
    Some(address)
}

/// Returns the last address in `lines` that is not a load balancer's, or else the first address, with its port if
/// it has one. The caller must have checked that the header comes from a trusted peer.
pub fn reported_client(
    lines: GetAll<'_, HeaderValue>,
    is_load_balancer: impl Fn(IpAddr) -> bool,
) -> Option<(IpAddr, Option<u16>)> {
    let items =
        lines.into_iter().rev().flat_map(|line| line.as_bytes().rsplit(|byte| b", \t".contains(byte)));
    // The search ends at the first item that is not an address.
    let addresses = items.filter(|item| !item.is_empty()).map_while(parse_address);

    let mut client = None;
    for (address, port) in addresses {
        client = Some((address, port));
        if !is_load_balancer(address) {
            break;
        }
    }
    client
}

/// Parses an IP address from the header. The address may have a port.
fn parse_address(text: &[u8]) -> Option<(IpAddr, Option<u16>)> {
    let text = std::str::from_utf8(text).ok()?;
    let (address, port) = match text.parse::<SocketAddr>() {
        Ok(with_port) => (with_port.ip(), Some(with_port.port())),
        Err(_) => (text.parse().ok()?, None),
    };
    // An IPv4 address in IPv6 form, such as `::ffff:10.0.0.1`, becomes plain IPv4.
    Some((address.to_canonical(), port))
}
