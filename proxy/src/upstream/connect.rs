//! How to connect to an upstream's peers: the protocol, TLS and the timeouts.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use pingora::upstreams::peer::HttpPeer;
use pingora::utils::tls::{WrappedX509, get_organization_serial_bytes, parse_x509};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use shmeter_pingora::vars::Template;

/// How long an idle connection to a peer is kept for another request.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// How many concurrent requests share one HTTP/2 connection before another is opened.
const HTTP2_STREAMS_PER_CONNECTION: usize = 100;
/// How many bytes of one response an HTTP/2 peer may send beyond what the proxy has read.
const HTTP2_STREAM_WINDOW: u32 = 1 << 20;

/// The version of HTTP to speak to an upstream. HTTP/1.0 and HTTP/1.1 connect in the same way, and
/// `request_head.rs` applies the difference between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Protocol {
    Http10,
    #[default]
    Http11,
    Http2,
}

/// How a location connects to the peers of its upstream.
#[derive(Clone, Default)]
pub(crate) struct ConnectOptions {
    pub(crate) protocol: Protocol,
    /// `None` for plain TCP.
    pub(crate) tls: Option<TlsOptions>,
}

/// The `proxy_ssl_*` directives.
#[derive(Clone)]
pub(crate) struct TlsOptions {
    /// The name to ask for in the handshake, and to check the certificate against. The default is the
    /// upstream's name.
    pub(crate) server_name: Option<Template>,
    /// Whether to check the peer's certificate.
    pub(crate) verify: bool,
    /// `None` means the system's root certificates.
    pub(crate) trusted_roots: Option<TrustedRoots>,
}

/// The `proxy_*_timeout` directives. `pingora_peer` does not set them: `attempt.rs`, `http1.rs` and
/// `http2.rs` apply them to each request.
#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    pub(crate) connect: Duration,
    /// The longest wait between two reads of the response.
    pub(crate) read: Duration,
    /// The longest wait for one write of the request.
    pub(crate) send: Duration,
}

/// The certificates that `proxy_ssl_trusted_certificate` names.
#[derive(Clone)]
pub(crate) struct TrustedRoots {
    certificates: Arc<[WrappedX509]>,
    /// A hash of the certificates, which is part of a connection's key in the pool. So a connection that was
    /// verified against other roots is never reused.
    fingerprint: u64,
}

impl TrustedRoots {
    /// Returns `None` if any of the certificates cannot be parsed. Pingora would panic on such a certificate.
    pub(crate) fn new(certificates: &[CertificateDer<'static>]) -> Option<TrustedRoots> {
        // The hash becomes Pingora's `group_key`, and only connections with the same key are shared. It
        // starts from 1, because 0 is the key of a connection that uses the system's roots.
        let mut fingerprint: u64 = 1;
        let mut parsed = Vec::new();
        for certificate in certificates {
            // The first check is whether rustls accepts the certificate as a root. The second runs the parser
            // that `parse_x509` uses, and its organization and serial number are not needed. That parser
            // panics on malformed DER, so rustls must check first.
            let is_usable = RootCertStore::empty().add(certificate.clone()).is_ok()
                && get_organization_serial_bytes(certificate).is_ok();
            if !is_usable {
                return None;
            }
            fingerprint = fingerprint.rotate_left(7) ^ rapidhash::v3::rapidhash_v3(certificate);
            parsed.push(WrappedX509::new(certificate.to_vec(), parse_x509));
        }
        Some(TrustedRoots { certificates: parsed.into(), fingerprint })
    }
}

impl ConnectOptions {
    /// Describes a connection to `address` in the form that Pingora's connectors take.
    ///
    /// `tls_name` is the rendered value of `proxy_ssl_name`, and may be empty.
    pub(super) fn pingora_peer(&self, address: SocketAddr, upstream_name: &str, tls_name: &[u8]) -> HttpPeer {
        // The last argument is the name for a TLS handshake, which is set below if there is TLS.
        let mut peer = HttpPeer::new(address, self.tls.is_some(), String::new());
        peer.options.idle_timeout = Some(IDLE_TIMEOUT);
        if let Some(tls) = &self.tls {
            peer.sni = handshake_name(&String::from_utf8_lossy(tls_name), upstream_name, address);
            peer.options.verify_cert = tls.verify;
            peer.options.verify_hostname = tls.verify;
            if let Some(roots) = &tls.trusted_roots {
                peer.options.ca = Some(roots.certificates.clone());
                peer.group_key = roots.fingerprint;
            }
        }
        if self.protocol == Protocol::Http2 {
            // The arguments are the highest and the lowest version to offer.
            peer.options.set_http_version(2, 2);
            peer.options.max_h2_streams = HTTP2_STREAMS_PER_CONNECTION;
            peer.options.h2_stream_window_size = Some(HTTP2_STREAM_WINDOW);
        }
        peer
    }
}

/// Returns the name for a TLS handshake. The name is never empty, because Pingora would then verify nothing.
fn handshake_name(tls_name: &str, upstream_name: &str, address: SocketAddr) -> String {
    let candidates = [without_port(tls_name), without_port(upstream_name)];
    match candidates.into_iter().find(|name| !name.is_empty()) {
        Some(name) => name.into(),
        None => address.ip().to_string(),
    }
}

/// Returns the host of `HOST[:PORT]`, without the brackets of an IPv6 address.
fn without_port(name: &str) -> &str {
    let host = match name.strip_prefix('[') {
        Some(ipv6) => ipv6.split(']').next(),
        None => name.split(':').next(),
    };
    host.unwrap_or(name)
}
