//! One health check of one peer.
//!
//! A peer that speaks HTTP/1 passes if it answers a `GET` with a status from 200 to 399. A peer that speaks
//! HTTP/2 passes if it accepts a TCP connection, because a gRPC server has no page to get.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use std::net::SocketAddr;

use pingora::lb::Backend;
use pingora::lb::health_check::{HealthCheck, HttpHealthCheck, TcpHealthCheck};
use pingora::{Error, ErrorType, Result};

use super::connect::{ConnectOptions, Protocol};

/// Checks the peers of one upstream. The caller limits how long a check may take.
pub(super) struct Probe(Box<dyn HealthCheck + Send + Sync>);

impl Probe {
    /// Creates a probe that asks for `uri`. This fails if `upstream_name` cannot be a `Host`.
    pub(super) fn new(connect: &ConnectOptions, upstream_name: &str, uri: &str) -> Result<Probe> {
        if connect.protocol == Protocol::Http2 {
            let mut probe = TcpHealthCheck::new();
            probe.peer_template.options.connection_timeout = None;
            return Ok(Probe(probe));
        }

        // A probe has no client request, so it can use `proxy_ssl_name` only if that directive's value has no
        // variables.
        let name_template = connect.tls.as_ref().and_then(|tls| tls.server_name.as_ref());
        let tls_name = name_template.and_then(|template| template.literal()).unwrap_or_default();
        // Pingora replaces this address with each peer's own.
        let placeholder_address = ([0, 0, 0, 0], 1).into();

        // The arguments are the host, and whether to use TLS. Neither matters, because the lines below
        // replace all that they set: the `Host` header and `peer_template`.
        let mut probe = HttpHealthCheck::new("", false);
        probe.peer_template = connect.pingora_peer(placeholder_address, upstream_name, tls_name.as_bytes());
        probe.req.set_raw_path(uri.as_bytes())?;
        probe.req.insert_header("Host", upstream_name)?;
        probe.req.insert_header("Connection", "close")?;
        probe.validator = Some(Box::new(|response| match response.status.as_u16() {
            200..400 => Ok(()),
            status => Err(Error::new(ErrorType::HTTPStatus(status))),
        }));
        Ok(Probe(Box::new(probe)))
    }

    /// Returns `Ok` if the peer at `address` passes.
    pub(super) async fn check(&self, address: SocketAddr) -> Result<()> {
        // Pingora's checks take a `Backend`, but make no use of its weight.
        let backend = Backend { addr: address.into(), weight: 1, ext: Default::default() };
        self.0.check(&backend).await
    }
}
