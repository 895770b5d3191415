//! What is known of a request beyond its session.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderMap, HeaderName, HeaderValue};
use pingora::http::ResponseHeader;
use pingora::protocols::l4::socket::SocketAddr;
use pingora::{Error, ErrorSource, ErrorType};
use shmeter::InFlightGuard;
use smallvec::SmallVec;

use super::Plugin;
use crate::net::is_interim;

/// One request's timings, and the names that its proxy gives it.
///
/// The request's time starts when this is made. See [`Metered::traced_in`](crate::Metered::traced_in).
pub struct RequestInfo {
    pub(crate) began: Instant,
    pub(crate) ended: Option<Instant>,
    pub(crate) client: Option<IpAddr>,
    server_name: Option<Arc<str>>,
    route: Option<Arc<str>>,
    upstream: Option<Arc<str>>,
    pub(super) record: bool,
    variables: Vec<(String, Vec<u8>)>,
    pub(crate) tries: SmallVec<[Try; 1]>,
    /// Of the last try.
    pub(crate) upstream_headers: Vec<(HeaderName, HeaderValue)>,
    pub(crate) grpc_status: Option<HeaderValue>,
    /// The status that the proxy gave up with, whether or not it could be sent.
    pub(crate) failed_with: Option<u16>,
    pub(super) flights: SmallVec<[InFlightGuard; 2]>,
}

/// One try at an upstream server.
pub(crate) struct Try {
    pub(crate) server: SocketAddr,
    pub(crate) began: Instant,
    pub(crate) connected: Option<Instant>,
    pub(crate) answered: Option<Instant>,
    ended: Option<Instant>,
    pub(crate) status: Option<u16>,
    /// What nginx reports for a try that fails: 502 or 504.
    pub(crate) failed_with: Option<u16>,
}

impl Try {
    pub(crate) fn length(&self, now: Instant) -> Duration {
        self.ended.unwrap_or(now) - self.began
    }
}

impl Default for RequestInfo {
    fn default() -> RequestInfo {
        RequestInfo {
            began: Instant::now(),
            ended: None,
            client: None,
            server_name: None,
            route: None,
            upstream: None,
            record: true,
            variables: Vec::new(),
            tries: SmallVec::new(),
            upstream_headers: Vec::new(),
            grpc_status: None,
            failed_with: None,
            flights: SmallVec::new(),
        }
    }
}

/// The first three of these become labels of built-in metrics, so never let a client choose them.
impl RequestInfo {
    /// Sets `$server_name`, which is the built-in metrics' `host`.
    pub fn set_server_name(&mut self, name: impl Into<Arc<str>>) {
        self.server_name = Some(name.into());
    }

    /// Sets `$route`.
    pub fn set_route(&mut self, route: impl Into<Arc<str>>) {
        self.route = Some(route.into());
    }

    /// Sets `$upstream_name`.
    pub fn set_upstream(&mut self, name: impl Into<Arc<str>>) {
        self.upstream = Some(name.into());
    }

    /// With `false`, the request writes no metric.
    pub fn set_record(&mut self, record: bool) {
        self.record = record;
    }

    /// Sets `$remote_addr`, for a client behind a load balancer.
    pub fn set_client(&mut self, address: IpAddr) {
        self.client = Some(address);
    }

    /// Sets one of the variables that the conf was [loaded with](crate::Conf::load_with_variables).
    pub fn set_variable(&mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) {
        self.variables.push((name.into(), value.into()));
    }

    pub(crate) fn server_name(&self) -> &str {
        self.server_name.as_deref().unwrap_or_default()
    }

    pub(crate) fn route(&self) -> &str {
        self.route.as_deref().unwrap_or_default()
    }

    pub(crate) fn upstream(&self) -> &str {
        self.upstream.as_deref().unwrap_or_default()
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&[u8]> {
        self.variables.iter().rfind(|(own, _)| own == name).map(|(_, value)| &value[..])
    }

    /// When the last try ended.
    pub(crate) fn last_heard(&self) -> Instant {
        self.tries.last().and_then(|last| last.ended).unwrap_or(self.began)
    }

    pub(crate) fn begin_try(&mut self, server: SocketAddr, began: Instant) {
        self.upstream_headers.clear();
        self.grpc_status = None;
        self.tries.push(Try {
            server,
            began,
            connected: None,
            answered: None,
            ended: None,
            status: None,
            failed_with: None,
        });
    }

    pub(crate) fn note_connected(&mut self, now: Instant) {
        if let Some(last) = self.tries.last_mut() {
            last.connected = Some(now);
        }
    }

    pub(crate) fn note_answer(&mut self, response: &ResponseHeader, plugin: &Plugin, now: Instant) {
        let Some(last) = self.tries.last_mut().filter(|_| !is_interim(response)) else { return };
        (last.answered, last.status) = (Some(now), Some(response.status.as_u16()));
        for name in &plugin.0.upstream_headers {
            self.upstream_headers
                .extend(response.headers.get_all(name).iter().map(|value| (name.clone(), value.clone())));
        }
        self.note_grpc_status(&response.headers);
    }

    pub(super) fn note_grpc_status(&mut self, fields: &HeaderMap) {
        const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
        if let Some(status) = fields.get(GRPC_STATUS) {
            self.grpc_status = Some(status.clone());
        }
    }

    pub(crate) fn end_try(&mut self, error: Option<&Error>, now: Instant) {
        if let Some(last) = self.tries.last_mut() {
            last.ended.get_or_insert(now);
            last.failed_with = error.and_then(gateway_status);
        }
    }

    /// `status` is what the proxy made of `error`, or 0 for nothing.
    pub(crate) fn note_failure(&mut self, error: &Error, status: u16) {
        self.failed_with = (status != 0 && !has_client_left(error)).then_some(status);
    }
}

/// 504 for an upstream that was too slow, 502 for one that failed, and `None` if it is not at fault.
pub(crate) fn gateway_status(error: &Error) -> Option<u16> {
    use ErrorType::{ConnectTimedout, ReadTimedout, TLSHandshakeTimedout, WriteTimedout};
    let timed_out =
        matches!(error.etype, ConnectTimedout | TLSHandshakeTimedout | ReadTimedout | WriteTimedout);
    (error.esource == ErrorSource::Upstream).then_some(if timed_out { 504 } else { 502 })
}

/// Over HTTP/2 a client leaves by resetting its stream, which Pingora's own proxy takes for a bad request.
pub(crate) fn has_client_left(error: &Error) -> bool {
    use ErrorType::{ConnectionClosed, H2Error, ReadError, WriteError, WriteTimedout};
    error.esource == ErrorSource::Downstream
        && matches!(error.etype, ConnectionClosed | H2Error | ReadError | WriteError | WriteTimedout)
}
