//! One health check of one peer.
//!
//! A peer that speaks HTTP/1 passes if it answers a `GET` with a status from 200 to 399. A peer that speaks
//! HTTP/2 passes if it accepts a TCP connection, because a gRPC server has no page to get.
//!
//! A *peer* is one IP address and port of one of an upstream's servers.

use std::time::Duration;

use pingora::http::RequestHeader;
use pingora::protocols::Stream;
use pingora::protocols::http::v1::client::HttpSession;
use pingora::{Error, ErrorType, Result};
use shmeter_pingora::request::head::is_interim;

use super::conf::UpstreamConf;
use super::connect::{ConnectOptions, Protocol};
use crate::net::Address;

/// Checks the peers of one upstream. The caller limits how long a check may take.
pub(super) struct Probe {
    connect: ConnectOptions,
    upstream_name: String,
    /// The request to send, or `None` if connecting is enough.
    request: Option<RequestHeader>,
}

impl Probe {
    /// Creates a probe that asks for `uri`. This fails if `upstream_name` cannot be a `Host`.
    pub(super) fn new(connect: &ConnectOptions, upstream_name: &str, uri: &str) -> Result<Probe> {
        let upstream_name = UpstreamConf::host_for(upstream_name);
        let mut probe =
            Probe { connect: ConnectOptions::default(), upstream_name: upstream_name.into(), request: None };
        if connect.protocol != Protocol::Http2 {
            let mut request = RequestHeader::build("GET", uri.as_bytes(), None)?;
            request.insert_header("Host", upstream_name)?;
            request.insert_header("Connection", "close")?;
            probe.request = Some(request);
            probe.connect = connect.clone();
        }
        Ok(probe)
    }

    /// Returns `Ok` if the peer at `address` passes.
    pub(super) async fn check(&self, address: Address) -> Result<()> {
        // A probe has no client request, so it can use `proxy_ssl_name` only if that directive's value has no
        // variables.
        let name_template = self.connect.tls.as_ref().and_then(|tls| tls.options.server_name.as_ref());
        let tls_name = name_template.and_then(|template| template.literal()).unwrap_or_default();
        let destination = self.connect.destination(address, &self.upstream_name, tls_name.as_bytes())?;
        // A resumed session would hide a certificate that has expired since.
        let sessions = None;
        let connected = destination.connect(Duration::MAX, sessions).await?;
        match &self.request {
            Some(request) => get(connected.stream, request.clone()).await.map_err(|error| error.into_up()),
            None => Ok(()),
        }
    }
}

/// Sends `request`, and reads the whole response if its status passes.
async fn get(stream: Stream, request: RequestHeader) -> Result<()> {
    let mut session = HttpSession::new(stream);
    session.write_request_header(Box::new(request)).await?;
    let mut head = session.read_resp_header_parts().await?;
    while is_interim(&head) {
        head = session.read_resp_header_parts().await?;
    }
    let status = head.status.as_u16();
    if !(200..400).contains(&status) {
        return Err(Error::new(ErrorType::HTTPStatus(status)));
    }
    while session.read_body_ref().await?.is_some() {}
    Ok(())
}
