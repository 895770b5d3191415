//! A `proxy_pass` or `grpc_pass` whose URL has variables, so that each request finds its own upstream.
//!
//! The host is looked for first among the conf's upstreams. Any other host is an IP address, or a name for the
//! `resolver`. A client may be able to choose such a host, so nothing but the resolver's bounded cache
//! remembers it, and neither the host nor its address becomes a label of a built-in metric.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use http::StatusCode;
use percent_encoding::percent_encode_byte;
use pingora::Result;
use shmeter_pingora::vars::Template;

use super::pass::split_host;
use super::resolver::ResolverSettings;
use super::upstreams::UpstreamDirectory;
use super::variables::ChosenHost;
use crate::http::{Request, status_error, uri};
use crate::upstream::{ConnectOptions, LoadBalancer, UpstreamConf};

/// The longest name that DNS allows.
const MAX_HOST_BYTES: usize = 253;

#[derive(Clone)]
pub(super) struct DynamicUrl {
    pub(super) template: Template,
    pub(super) is_grpc: bool,
    /// `$upstream_name` for a request whose host is none of the conf's upstreams. See [`label`].
    pub(super) label: Arc<str>,
    /// How to connect for `http://` and `grpc://`.
    pub(super) plain: ConnectOptions,
    /// How to connect for `https://` and `grpcs://`.
    pub(super) tls: ConnectOptions,
    pub(super) upstreams: Arc<UpstreamDirectory>,
    pub(super) resolver: ResolverSettings,
}

/// Where one request goes.
pub(super) struct Choice {
    pub(super) balancer: Arc<LoadBalancer>,
    pub(super) connect: &'static ConnectOptions,
    /// The path and query that replace the request's own, if the URL has any.
    pub(super) target: Option<Vec<u8>>,
}

/// A rendered URL, taken apart.
#[derive(Debug, PartialEq)]
struct ParsedUrl<'a> {
    is_tls: bool,
    /// `HOST[:PORT]` or `unix:PATH`.
    authority: &'a str,
    /// A name, an IPv4 address, or an IPv6 address in brackets.
    host: &'a str,
    port: Option<u16>,
    target: Option<Vec<u8>>,
}

/// Why a rendered URL cannot be used. The messages leave the URL out, because it may hold a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
enum UrlError {
    #[error("does not start with a scheme that the directive allows")]
    Scheme,
    #[error("has no valid host")]
    Host,
    #[error("has a port that is not from 1 to 65535")]
    Port,
    #[error("has a URI, which gRPC does not allow")]
    GrpcUri,
}

impl DynamicUrl {
    /// Renders the URL for `request`, and finds its servers. Fails with 500 if the URL is invalid, and with 502
    /// if its host cannot be resolved.
    pub(super) async fn choose(&'static self, request: &mut Request) -> Result<Choice> {
        let text = self.template.render(&request.scope());
        let url = parse(&text, self.is_grpc).map_err(|error| {
            log::error!("the URL for {} {error}, for {}", self.label, uri::for_log(request.head()));
            status_error(StatusCode::INTERNAL_SERVER_ERROR)
        })?;
        let default_port = if url.is_tls { 443 } else { 80 };
        let port = url.port.unwrap_or(default_port);
        let name: Arc<str> =
            if port == default_port { UpstreamConf::host_for(url.host).into() } else { url.authority.into() };
        request.info.state_mut().insert(ChosenHost { name: name.clone(), port });

        let balancer = match self.upstreams.find(url.authority, default_port) {
            Some(balancer) => {
                request.info.set_upstream(balancer.conf.name.clone());
                balancer.clone()
            }
            // A client that can choose the URL must not be able to reach every socket on this host.
            None if url.host.starts_with("unix:") => {
                log::error!(
                    "the URL for {} names a Unix socket that no \"proxy_pass\" spells out",
                    self.label
                );
                return Err(status_error(StatusCode::INTERNAL_SERVER_ERROR));
            }
            None => {
                request.info.set_upstream_is_dynamic();
                let ips = self.resolve(url.host, request).await?;
                let addresses = ips.into_iter().map(|ip| SocketAddr::new(ip, port)).collect();
                Arc::new(LoadBalancer::for_one_request(name, addresses))
            }
        };
        let connect = if url.is_tls { &self.tls } else { &self.plain };
        Ok(Choice { balancer, connect, target: url.target })
    }

    async fn resolve(&self, host: &str, request: &mut Request) -> Result<Vec<IpAddr>> {
        if let Ok(ip) = host.trim_matches(['[', ']']).parse() {
            return Ok(vec![ip]);
        }
        let reason = match &self.resolver.resolver {
            Some(resolver) => match resolver.resolve(host, self.resolver.timeout).await {
                Ok(ips) => return Ok(ips),
                Err(error) => error.to_string(),
            },
            None => "the conf has no \"resolver\"".into(),
        };
        log::error!(
            "upstream {}: cannot resolve {host}: {reason}, for {}",
            self.label,
            uri::for_log(request.head())
        );
        request.info.record_unresolved_host(&reason);
        Err(status_error(StatusCode::BAD_GATEWAY))
    }
}

/// Returns the host of `url` as the conf writes it, such as `$backend` or `$tenant.internal:8080`.
pub(super) fn label(url: &str) -> &str {
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    if after_scheme.starts_with("unix:") {
        return split_host(after_scheme).0;
    }
    let ends = ["/", "?", "$request_uri", "$uri"].iter().filter_map(|end| after_scheme.find(end));
    match ends.min() {
        Some(end @ 1..) => &after_scheme[..end],
        _ => after_scheme,
    }
}

/// Returns the host of `url`, if the scheme is literal and the host is a literal IP address and port,
/// or a literal Unix socket.
pub(super) fn fixed_address(url: &str) -> Option<&str> {
    let has_scheme = ["http://", "https://"].iter().any(|scheme| url.starts_with(scheme));
    let host = label(url);
    let is_literal_socket = host.starts_with("unix:") && !host.contains('$');
    (has_scheme && (is_literal_socket || host.parse::<SocketAddr>().is_ok())).then_some(host)
}

fn parse(url: &[u8], is_grpc: bool) -> Result<ParsedUrl<'_>, UrlError> {
    let after = |scheme: &str| {
        let (start, rest) = url.split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme.as_bytes()).then_some(rest)
    };
    let (plain_scheme, tls_scheme) = if is_grpc { ("grpc://", "grpcs://") } else { ("http://", "https://") };
    let (is_tls, rest) = match (after(plain_scheme), after(tls_scheme)) {
        (Some(rest), _) => (false, rest),
        (_, Some(rest)) => (true, rest),
        _ if is_grpc => (false, url),
        _ => return Err(UrlError::Scheme),
    };

    if rest.starts_with(b"unix:") {
        let (socket, target) = split_host(str::from_utf8(rest).map_err(|_| UrlError::Host)?);
        if is_grpc && !target.is_empty() {
            return Err(UrlError::GrpcUri);
        }
        let target = (!target.is_empty()).then(|| encode_target(target.as_bytes()));
        return Ok(ParsedUrl { is_tls, authority: socket, host: socket, port: None, target });
    }

    let authority_end = rest.iter().position(|byte| matches!(byte, b'/' | b'?')).unwrap_or(rest.len());
    let (authority, target) = rest.split_at(authority_end);
    let authority = str::from_utf8(authority).map_err(|_| UrlError::Host)?;
    let (host, port) = match authority.rsplit_once(':') {
        // In `[::1]`, the last colon is part of the address.
        Some((host, port)) if !port.ends_with(']') => (host, Some(parse_port(port)?)),
        _ => (authority, None),
    };
    if !is_valid_host(host) {
        return Err(UrlError::Host);
    }
    if is_grpc && !target.is_empty() {
        return Err(UrlError::GrpcUri);
    }
    let target = (!target.is_empty()).then(|| encode_target(target));
    Ok(ParsedUrl { is_tls, authority, host, port, target })
}

fn parse_port(text: &str) -> Result<u16, UrlError> {
    match text.parse() {
        Ok(port @ 1..) if !text.starts_with('+') => Ok(port),
        _ => Err(UrlError::Port),
    }
}

fn is_valid_host(host: &str) -> bool {
    if let Some(inside) = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return inside.parse::<Ipv6Addr>().is_ok();
    }
    (1..=MAX_HOST_BYTES).contains(&host.len())
        && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

/// Makes a path and query safe for a request line. A decoded variable such as `$uri` can bring in a space or a
/// line break, with which a client could add headers or whole requests.
fn encode_target(target: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(target.len() + 1);
    if !target.starts_with(b"/") {
        encoded.push(b'/');
    }
    for &byte in target {
        if byte.is_ascii_control() || byte == b' ' || byte == b'#' {
            encoded.extend_from_slice(percent_encode_byte(byte).as_bytes());
        } else {
            encoded.push(byte);
        }
    }
    encoded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_taken_apart() {
        let target = Some(b"/?a%20b".to_vec());
        let expected =
            ParsedUrl { is_tls: true, authority: "[::1]:81", host: "[::1]", port: Some(81), target };
        assert_eq!(parse(b"HTTPS://[::1]:81?a b", false), Ok(expected));
        assert_eq!(parse(b"app:50051", true).unwrap().host, "app");
    }

    #[test]
    fn an_invalid_url_is_refused() {
        assert_eq!(parse(b"app", false), Err(UrlError::Scheme));
        assert_eq!(parse(b"http:///a", false), Err(UrlError::Host));
        assert_eq!(parse(b"http://app@evil", false), Err(UrlError::Host));
        assert_eq!(parse(b"http://app:0", false), Err(UrlError::Port));
        assert_eq!(parse(b"grpc://app/a", true), Err(UrlError::GrpcUri));
    }

    #[test]
    fn the_label_is_the_host_as_the_conf_writes_it() {
        assert_eq!(label("$backend"), "$backend");
        assert_eq!(label("https://$tenant.internal:8443/a?key=$key"), "$tenant.internal:8443");
        assert_eq!(fixed_address("http://10.0.0.1:81$request_uri"), Some("10.0.0.1:81"));
        assert_eq!(fixed_address("http://10.0.0.1:81$digit"), None);
    }

    #[test]
    fn no_url_can_break_a_request_line_or_a_host_header() {
        let pieces = ["a", "1", ":", "/", "?", "[", "]", "::1", "\r\n", " ", "\0", "#", "@", "é", "."];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let rest: String = (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let text = format!("http://{rest}");
            let Ok(url) = parse(text.as_bytes(), false) else { continue };
            assert!(url.authority.bytes().all(|byte| byte.is_ascii_graphic()), "{text:?}");
            let target = url.target.unwrap_or(b"/".into());
            assert!(target.starts_with(b"/") && target.iter().all(|&byte| byte > b' '), "{text:?}");
        }
    }
}
