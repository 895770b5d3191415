//! The built-in metrics of requests and upstreams.

use std::io::Write;
use std::time::Instant;

use shmeter::{Counter, Error, Histogram, InFlight, InFlightGuard, Metrics};

use crate::builtin;
use crate::vars::{Scope, Text, seconds};

const SWITCHING_PROTOCOLS: u16 = 101;

pub(super) struct Traffic {
    requests: Counter,
    duration: Histogram,
    request_bytes: Counter,
    response_bytes: Counter,
    in_flight: InFlight,
    upstream_requests: Counter,
    upstream_duration: Histogram,
}

impl Traffic {
    pub(super) fn new(metrics: &Metrics) -> Result<Traffic, Error> {
        Ok(Traffic {
            requests: metrics.counter(builtin::REQUESTS.spec(metrics))?,
            duration: metrics.histogram(builtin::REQUEST_DURATION.spec(metrics))?,
            request_bytes: metrics.counter(builtin::REQUEST_BYTES.spec(metrics))?,
            response_bytes: metrics.counter(builtin::RESPONSE_BYTES.spec(metrics))?,
            in_flight: metrics.in_flight(builtin::IN_FLIGHT.spec(metrics))?,
            upstream_requests: metrics.counter(builtin::UPSTREAM_REQUESTS.spec(metrics))?,
            upstream_duration: metrics.histogram(builtin::UPSTREAM_DURATION.spec(metrics))?,
        })
    }

    pub(super) fn start(&self) -> InFlightGuard {
        self.in_flight.enter(())
    }

    pub(super) fn end(&self, scope: &Scope<'_>, now: Instant) {
        let (trace, status) = (scope.trace, scope.status());
        let place @ [host, route] = [trace.server_name(), trace.route()];
        let method = match scope.session.req_header().method.as_str() {
            known @ ("GET" | "POST" | "PUT" | "DELETE" | "HEAD" | "PATCH" | "OPTIONS" | "CONNECT"
            | "TRACE") => known,
            _ => "OTHER",
        };
        let mut digits = itoa::Buffer::new();
        self.requests.inc([host, route, method, digits.format(status)]);
        self.request_bytes.inc_by(place, scope.request_length());
        self.response_bytes.inc_by(place, scope.bytes_sent());
        // An upgraded connection lasts for as long as its client likes, which is no latency.
        if status != SWITCHING_PROTOCOLS {
            self.duration.observe(place, seconds(now - trace.began));
        }
        for each in &trace.tries {
            let mut server = Text::new();
            let _ = write!(server, "{}", each.server);
            let outcome = each.status.map_or("error", |status| digits.format(status));
            self.upstream_requests.inc([trace.upstream().as_bytes(), &server, outcome.as_bytes()]);
            if each.status != Some(SWITCHING_PROTOCOLS) {
                self.upstream_duration.observe([trace.upstream()], seconds(each.length(now)));
            }
        }
    }
}
