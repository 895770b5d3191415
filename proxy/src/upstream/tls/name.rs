//! The name that the proxy asks an upstream server for, and that the server's certificate must have.

use std::fmt;
use std::net::IpAddr;

use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::ssl::SslRef;
use openssl::x509::X509Ref;

/// The longest host name that a handshake can carry.
const MAX_HOST_LENGTH: usize = 255;

/// The name for a TLS handshake.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ServerName {
    Host(String),
    Address(IpAddr),
}

impl ServerName {
    /// Takes the name from `configured`, which is the value of `proxy_ssl_name`. If that is empty, this uses
    /// the upstream's name, and then the server's address. Returns `None` if the text cannot be a host name.
    pub(crate) fn choose(configured: &[u8], upstream_name: &str, address: IpAddr) -> Option<ServerName> {
        let candidates = [str::from_utf8(configured).ok()?, upstream_name].map(without_port);
        let Some(text) = candidates.into_iter().find(|text| !text.is_empty()) else {
            return Some(ServerName::Address(address));
        };
        if let Ok(address) = text.parse() {
            return Some(ServerName::Address(address));
        }
        let host = text.strip_suffix('.').unwrap_or(text);
        // A variable can put any text here. OpenSSL would match a name that starts with a dot against every
        // subdomain, and would skip the check for an empty name.
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let is_valid = host.len() <= MAX_HOST_LENGTH && host.split('.').all(is_label);
        is_valid.then(|| ServerName::Host(host.into()))
    }

    /// Makes a handshake compare the certificate with this name. With `is_sent`, it also asks for the name.
    pub(super) fn apply_to(&self, ssl: &mut SslRef, is_sent: bool) -> Result<(), ErrorStack> {
        match self {
            ServerName::Host(host) => {
                if is_sent {
                    ssl.set_hostname(host)?;
                }
                ssl.param_mut().set_host(host)
            }
            // TLS does not allow a handshake to ask for an address.
            ServerName::Address(address) => ssl.param_mut().set_ip(*address),
        }
    }

    /// Returns whether `certificate` is for this name in one of two ways that OpenSSL's own check refuses.
    ///
    /// - It has an address where host names go, which is the only place in which nginx looks for one.
    /// - Its wildcard stands for a label with an underscore, as in `my_app.example.com`.
    pub(super) fn is_also_covered_by(&self, certificate: &X509Ref) -> bool {
        let accepted = match self {
            ServerName::Address(address) => address.to_string(),
            ServerName::Host(host) => match host.split_once('.') {
                Some((first, parent)) if first.contains('_') && parent.contains('.') => format!("*.{parent}"),
                _ => return false,
            },
        };
        host_names(certificate).iter().any(|name| name.eq_ignore_ascii_case(accepted.as_bytes()))
    }
}

impl fmt::Display for ServerName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ServerName::Host(host) => formatter.write_str(host),
            ServerName::Address(address) => write!(formatter, "{address}"),
        }
    }
}

/// Returns the host names among a certificate's alternative names or, if it has none, its common names.
fn host_names(certificate: &X509Ref) -> Vec<Vec<u8>> {
    let mut names = Vec::new();
    for name in certificate.subject_alt_names().into_iter().flatten() {
        names.extend(name.dnsname().map(Vec::from));
    }
    if names.is_empty() {
        let common_names = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
        names.extend(common_names.map(|entry| entry.data().as_slice().to_vec()));
    }
    names
}

/// Returns the host of `HOST[:PORT]`, without the brackets of an IPv6 address.
fn without_port(text: &str) -> &str {
    let host = match text.strip_prefix('[') {
        Some(ipv6) => ipv6.split(']').next(),
        None if text.parse::<IpAddr>().is_ok() => None,
        None => text.split(':').next(),
    };
    host.unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(configured: &str, upstream_name: &str) -> Option<String> {
        let name = ServerName::choose(configured.as_bytes(), upstream_name, [10, 0, 0, 7].into())?;
        Some(name.to_string())
    }

    #[test]
    fn the_first_name_that_is_not_empty_is_chosen_without_its_port() {
        assert_eq!(choose("a.test:443", "app").unwrap(), "a.test");
        assert_eq!(choose("a.test.", "app").unwrap(), "a.test");
        assert_eq!(choose("", "my_app:8443").unwrap(), "my_app");
        assert_eq!(choose("", "[::1]:8443").unwrap(), "::1");
        assert_eq!(choose("fd00::1", "app").unwrap(), "fd00::1");
        assert_eq!(choose(":443", "").unwrap(), "10.0.0.7");
    }

    #[test]
    fn text_that_is_no_host_name_is_refused() {
        for text in [".", ".a.test", "a..test", "*.a.test", "a\0.test", "a b", "é.test", &"a".repeat(256)] {
            assert_eq!(choose(text, "app"), None, "{text}");
        }
    }
}
