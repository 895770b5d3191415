//! Counting the failures that a request's status does not show. `builtin off` turns these metrics off.

use pingora::Error;
use shmeter::{Counter, Metrics, Overridable};

use super::route_cap::{RouteSet, is_series_of};
use crate::builtin;
use crate::request::RequestInfo;
use crate::request::failure::Blame;

pub(super) struct FaultMetrics {
    incomplete_responses: Overridable<Counter>,
    http2_errors: Overridable<Counter>,
    handshake_failures: Overridable<Counter>,
}

impl FaultMetrics {
    pub(super) fn declare(metrics: &Metrics) -> Result<FaultMetrics, shmeter::Error> {
        Ok(FaultMetrics {
            incomplete_responses: metrics.overridable_counter(builtin::INCOMPLETE_RESPONSES.spec(metrics))?,
            http2_errors: metrics.overridable_counter(builtin::HTTP2_ERRORS.spec(metrics))?,
            handshake_failures: metrics.overridable_counter(builtin::TLS_HANDSHAKE_FAILURES.spec(metrics))?,
        })
    }

    /// Counts a response that `error` has cut short.
    pub(super) fn count_incomplete_response(&self, info: &RequestInfo, error: &Error) {
        let cause = match Blame::of(error) {
            Blame::Server | Blame::StaleConnection => "upstream",
            Blame::Client => "client",
            Blame::Host => "proxy",
        };
        if let Some(counter) = self.incomplete_responses.get() {
            counter.inc([info.server_name(), info.route(), cause]);
        }
    }

    /// Removes the series of `routes`.
    pub(super) fn remove_routes(&self, routes: &RouteSet) {
        if let Some(counter) = self.incomplete_responses.get() {
            counter.retain(|labels| !is_series_of(routes, labels));
        }
    }

    pub(super) fn count_handshake_failure(&self, reason: &str) {
        if let Some(counter) = self.handshake_failures.get() {
            counter.inc([reason]);
        }
    }

    /// Counts an HTTP/2 error code that has been sent to a client, if it means that the client's request was
    /// refused. The other codes end requests that are counted as requests.
    pub(super) fn count_http2_error(&self, code: u32) {
        // These are the numbers and names of RFC 9113, section 7.
        let name = match code {
            0x1 => "PROTOCOL_ERROR",
            0x3 => "FLOW_CONTROL_ERROR",
            0x6 => "FRAME_SIZE_ERROR",
            0x7 => "REFUSED_STREAM",
            0x9 => "COMPRESSION_ERROR",
            0xb => "ENHANCE_YOUR_CALM",
            _ => return,
        };
        if let Some(counter) = self.http2_errors.get() {
            counter.inc([name]);
        }
    }
}
