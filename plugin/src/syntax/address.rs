//! Parsers for arguments that are network addresses.
//!
//! A `Word` is a directive's name or one argument, with its place in the conf. Host names are resolved
//! through the `ConfigSnapshot`, which keeps the answers so that a worker process gets the addresses that the
//! master got.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;

use super::diagnostic::Result;
use super::snapshot::ConfigSnapshot;
use super::word::Word;

/// Parses a network such as `10.0.0.0/8`. A single address is a network that holds only that address.
pub fn network(word: &Word) -> Option<IpNet> {
    if let Ok(address) = word.text().parse::<IpAddr>() {
        return Some(address.into());
    }
    word.text().parse().ok()
}

/// Parses the address of a `listen`, which is `PORT`, `*:PORT`, `HOST:PORT` or `HOST`. A host name may have
/// several addresses.
pub fn listen_addresses(
    word: &Word,
    default_port: u16,
    snapshot: &mut ConfigSnapshot,
) -> Result<Vec<SocketAddr>> {
    let without_wildcard = word.text().strip_prefix("*:").unwrap_or(word.text());
    let is_only_a_port = without_wildcard.bytes().all(|byte| byte.is_ascii_digit());
    if is_only_a_port {
        let port = parse_port(word, without_wildcard)?;
        return Ok(vec![(Ipv4Addr::UNSPECIFIED, port).into()]);
    }
    let host_and_port = host_and_port(word, word.text(), default_port)?;
    resolve(word, &host_and_port, snapshot)
}

/// Checks `text`, which is `HOST` or `HOST:PORT`, and returns it as `HOST:PORT`. Errors point at `word`, of
/// which `text` is a part.
pub fn host_and_port(word: &Word, text: &str, default_port: u16) -> Result<String> {
    if text.starts_with("unix:") {
        return Err(word.error("Unix sockets are not supported here"));
    }
    let (host, port) = match text.rsplit_once(':') {
        // In `[::1]`, the last colon is part of the address.
        Some((host, port)) if !port.ends_with(']') => (host, parse_port(word, port)?),
        _ => (text, default_port),
    };
    let is_ipv6 = host.starts_with('[') && host.ends_with(']');
    let is_name_or_ipv4 =
        !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    if !is_ipv6 && !is_name_or_ipv4 {
        return Err(word.expected("an address, such as 127.0.0.1:8080, [::1]:8080 or app.example:8080"));
    }
    Ok(format!("{host}:{port}"))
}

/// Returns the addresses of `HOST:PORT`, of which there is at least one. Errors point at `word`.
pub fn resolve(word: &Word, host_and_port: &str, snapshot: &mut ConfigSnapshot) -> Result<Vec<SocketAddr>> {
    let addresses = snapshot.resolve(host_and_port);
    addresses.map_err(|error| word.error(format!("cannot resolve the host in {word}: {error}")))
}

/// Returns whether a socket that is bound to one address would keep another socket from binding the other.
/// That is so if the addresses are equal, or if they have the same port and IP version and one of them is a
/// wildcard, such as `0.0.0.0`.
pub fn overlap(first: SocketAddr, second: SocketAddr) -> bool {
    let has_wildcard = first.ip().is_unspecified() || second.ip().is_unspecified();
    let has_same_port_and_family = first.port() == second.port() && first.is_ipv4() == second.is_ipv4();
    first == second || (has_wildcard && has_same_port_and_family)
}

fn parse_port(word: &Word, text: &str) -> Result<u16> {
    match text.parse() {
        Ok(port @ 1..) => Ok(port),
        _ => Err(word.error(format!("the port in {word} is not from 1 to 65535"))),
    }
}
