//! Writing every metric of a request: the built-in metrics, the conf's own metrics, and usage.
//!
//! A `Scope` is the view of one request from which variables are read. An *in-flight gauge* counts things
//! that are open: each adds 1 until its `InFlightGuard` is dropped.

use std::time::Instant;

use http::HeaderName;
use pingora::protocols::http::ServerSession;
use shmeter::{Counter, Error, InFlight, InFlightGuard, Metrics, Overridable};
use smallvec::SmallVec;

use super::declared::DeclaredMetrics;
use super::faults::FaultMetrics;
use super::quotas::{QuotaRefusal, Quotas};
use super::route_cap::RouteCap;
use super::traffic::TrafficMetrics;
use super::usage::UsageMeters;
use crate::builtin;
use crate::config::{Conf, RouteLimit};
use crate::request::head::promised_body_length;
use crate::request::{BodyBytes, RequestInfo};
use crate::vars::Scope;

/// What a client's connection is doing. These are the states that nginx's `stub_status` counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectionState {
    /// Part of a request's head has arrived.
    Reading,
    /// A request is being answered.
    Writing,
    /// The connection is idle.
    Waiting,
}

/// The metrics that requests write, already declared in the zone.
pub struct Recorder {
    metrics: Metrics,
    connections: InFlight,
    accepted_connections: Overridable<Counter>,
    routes: RouteCap,
    /// `None` under `builtin off`.
    traffic: Option<TrafficMetrics>,
    /// `None` under `builtin off`.
    faults: Option<FaultMetrics>,
    /// The metrics that the conf's `metrics` block declares.
    declared: DeclaredMetrics,
    /// The flows and stocks, or `None` if the conf has no `usage` block.
    usage: Option<UsageMeters>,
    quotas: Quotas,
    upstream_headers: Vec<HeaderName>,
}

impl Recorder {
    /// Declares the built-in metrics and no others.
    pub(super) fn builtin_only(metrics: &Metrics) -> Result<Recorder, Error> {
        let mut recorder = Recorder::without_traffic(metrics, RouteLimit::default())?;
        recorder.declare_traffic(None)?;
        Ok(recorder)
    }

    /// Declares the metrics that `builtin off` turns off. `buckets` is the conf's `builtin_buckets`, if any.
    fn declare_traffic(&mut self, buckets: Option<&[f64]>) -> Result<(), Error> {
        self.traffic = Some(TrafficMetrics::declare(&self.metrics, buckets)?);
        self.faults = Some(FaultMetrics::declare(&self.metrics)?);
        Ok(())
    }

    /// Declares the metrics, flows and stocks that `conf` asks for.
    pub(super) fn from_conf(metrics: &Metrics, conf: &Conf) -> Result<Recorder, Error> {
        let usage = conf.usage.as_ref().map(|usage| UsageMeters::declare(metrics, usage)).transpose()?;
        let (usage, quotas) = usage.unzip();
        let quotas = quotas.unwrap_or_default();
        let declared = DeclaredMetrics::declare(metrics, &conf.metrics.declared)?;
        let mut builtin = Recorder::without_traffic(metrics, conf.metrics.route_limit)?;
        if conf.metrics.builtin {
            builtin.declare_traffic(conf.metrics.builtin_buckets.as_deref())?;
        }
        Ok(Recorder { declared, usage, quotas, upstream_headers: conf.upstream_headers.clone(), ..builtin })
    }

    /// Declares only the built-in metrics that exist even under `builtin off`.
    fn without_traffic(metrics: &Metrics, route_limit: RouteLimit) -> Result<Recorder, Error> {
        let recorder = Recorder {
            metrics: metrics.clone(),
            connections: metrics.in_flight(builtin::CONNECTIONS.spec(metrics))?,
            accepted_connections: metrics.overridable_counter(builtin::CONNECTIONS_ACCEPTED.spec(metrics))?,
            routes: RouteCap::declare(metrics, route_limit)?,
            traffic: None,
            faults: None,
            declared: DeclaredMetrics::default(),
            usage: None,
            quotas: Quotas::default(),
            upstream_headers: Vec::new(),
        };
        // Entering and leaving each state creates its series, so that the first scrape already shows all
        // three.
        for state in [ConnectionState::Reading, ConnectionState::Writing, ConnectionState::Waiting] {
            let _guard = recorder.count_connection(state);
        }
        Ok(recorder)
    }

    /// Counts a client's connection that has just been accepted.
    pub fn count_accepted_connection(&self) {
        if let Some(accepted) = self.accepted_connections.get() {
            accepted.inc(());
        }
    }

    /// Counts a connection in the `http_connections` gauge, until the result is dropped.
    pub fn count_connection(&self, state: ConnectionState) -> InFlightGuard {
        let label = match state {
            ConnectionState::Reading => "reading",
            ConnectionState::Writing => "writing",
            ConnectionState::Waiting => "waiting",
        };
        self.connections.enter([label])
    }

    /// Returns the headers of an upstream's response that some variable reads, and that a request must
    /// therefore keep until it ends.
    pub fn upstream_headers(&self) -> &[HeaderName] {
        &self.upstream_headers
    }

    /// Raises the in-flight gauges for a request that has started.
    ///
    /// The gauges fall again in [`Recorder::end_request`], or when `info` is dropped if the request never
    /// gets that far.
    pub fn start_request(&self, session: &ServerSession, info: &mut RequestInfo) {
        let has_gauges = self.traffic.is_some() || self.declared.has_in_flight_gauges();
        // `info.record` is false for a request that is to write no metrics, as under `record off`.
        let is_subrequest = info.main_head.is_some();
        if !info.record || !has_gauges || is_subrequest {
            return;
        }
        // Each write normally needs a memory fence, to keep the reader from freeing its series meanwhile.
        // Inside `batch`, one fence serves for all of the writes.
        info.in_flight_guards = self.metrics.batch(|| {
            let mut guards = SmallVec::new();
            if let Some(traffic) = &self.traffic {
                guards.push(traffic.start_request());
            }
            self.declared.start_request(&Scope::new(session, info), |guard| guards.push(guard));
            guards
        });
    }

    /// Checks a request against the conf's quotas called `names`. With `is_dry_run`, no request is refused.
    pub fn enforce_quotas(
        &self,
        session: &ServerSession,
        info: &mut RequestInfo,
        names: &[impl AsRef<str>],
        is_dry_run: bool,
    ) -> Result<(), QuotaRefusal> {
        self.metrics.batch(|| self.quotas.enforce(session, info, names, is_dry_run))
    }

    /// Adds to the byte counters what an open request's bodies have gained since the last call, so that a long
    /// stream shows before it ends. [`Recorder::end_request`] adds the rest, and the heads.
    pub fn record_progress(&self, session: &ServerSession, info: &mut RequestInfo) {
        let Some(traffic) = &self.traffic else { return };
        if !info.is_counted() {
            return;
        }
        self.routes.enforce(info);
        let totals =
            BodyBytes { received: session.body_bytes_read() as u64, sent: session.body_bytes_sent() as u64 };
        let gained = info.counted_bytes.advance_to(totals);
        traffic.record_progress(info, gained);
    }

    /// Counts the request's response as incomplete, if `error` has cut it short. Call this before sending an
    /// error page.
    pub fn record_interruption(
        &self,
        session: &ServerSession,
        info: &mut RequestInfo,
        error: &pingora::Error,
    ) {
        // A request with no response is counted by its status. An upgraded connection has no proper end.
        let Some(response) = session.response_written().filter(|head| !head.status.is_informational()) else {
            return;
        };
        // A client may leave as soon as it has the last byte, before the proxy has seen the body end.
        if promised_body_length(session.req_header(), response) == Some(session.body_bytes_sent()) {
            info.record_completion();
        }
        if let Some(faults) = &self.faults
            && info.record
            && !info.is_complete()
        {
            faults.count_incomplete_response(info, error);
        }
    }

    /// Counts the error code of an HTTP/2 `RST_STREAM` or `GOAWAY` frame that has been sent to a client.
    pub fn count_http2_error(&self, code: u32) {
        if let Some(faults) = &self.faults {
            faults.count_http2_error(code);
        }
    }

    /// Counts a client whose TLS handshake has failed. `reason` is the value of the metric's label.
    pub fn count_handshake_failure(&self, reason: &str) {
        if let Some(faults) = &self.faults {
            faults.count_handshake_failure(reason);
        }
    }

    /// Ends a subrequest of the request `parent`. Only its attempts at upstream servers are counted.
    pub fn end_subrequest(&self, info: &mut RequestInfo, parent: &mut RequestInfo) {
        let now = Instant::now();
        info.ended = Some(now);
        parent.adopt_variables(info);
        if let Some(traffic) = &self.traffic
            && info.record
            && parent.record
        {
            self.metrics.batch(|| traffic.record_attempts(info, now));
        }
    }

    /// Writes the metrics of a request that has ended, and lowers the request's in-flight gauges.
    pub fn end_request(&self, session: &ServerSession, info: &mut RequestInfo) {
        // The reservations that metering does not redeem are given back when this function returns.
        let mut reservations = info.quotas.as_mut().map(|outcome| std::mem::take(&mut outcome.reservations));
        if info.record {
            self.routes.enforce(info);
            let now = Instant::now();
            info.ended = Some(now);
            let scope = Scope::new(session, info);
            self.metrics.batch(|| {
                if let Some(traffic) = &self.traffic {
                    traffic.end_request(&scope, now);
                }
                self.declared.end_request(&scope);
                if let Some(usage) = &self.usage {
                    usage.end_request(&scope, reservations.as_deref_mut().unwrap_or_default());
                }
            });
        }
        info.in_flight_guards.clear();
    }
}

/// Routes that variables produce.
impl Recorder {
    /// Makes `text` the request's route for now, or `other` if `max_routes` leaves no room for it.
    pub fn set_provisional_route(&self, info: &mut RequestInfo, text: &[u8]) {
        info.set_variable_route(text);
        self.routes.replace_if_over_cap(info);
    }

    /// Like [`Recorder::set_provisional_route`], but also counts the request if its route has found no room.
    pub fn set_final_route(&self, info: &mut RequestInfo, text: &[u8]) {
        info.set_variable_route(text);
        self.routes.enforce(info);
    }

    /// Returns how many requests have found no room for their route, unless a user's metric has that counter's name.
    pub fn route_overflow_count(&self) -> Option<f64> {
        self.routes.overflow_count()
    }

    /// Removes the idle routes and their series, and returns how many routes that was. This walks the whole zone.
    pub fn remove_idle_routes(&self) -> usize {
        let removed = self.routes.remove_idle();
        if let (Some(traffic), Some(faults)) = (&self.traffic, &self.faults)
            && !removed.is_empty()
        {
            traffic.remove_routes(&removed);
            faults.remove_routes(&removed);
        }
        removed.len()
    }
}
