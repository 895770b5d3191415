//! The plugin, which turns the requests of any Pingora proxy into metrics.

mod declared;
mod metered;
mod service;
mod trace;
mod traffic;
mod usage;

use std::sync::Arc;
use std::time::Instant;

use http::HeaderName;
use pingora::protocols::http::ServerSession;
use pingora::proxy::ProxyHttp;
use shmeter::{Error, InFlight, InFlightGuard, Metrics};

use self::declared::Declared;
pub use self::metered::{Metered, MeteredCtx};
pub use self::trace::RequestInfo;
pub(crate) use self::trace::{gateway_status, has_client_left};
use self::traffic::Traffic;
use self::usage::Usage;
use crate::vars::Scope;
use crate::{Conf, builtin};

/// A set of metrics that proxies write as their requests end. Clones are cheap.
#[derive(Clone)]
pub struct Plugin(Arc<Shared>);

struct Shared {
    metrics: Metrics,
    connections: InFlight,
    traffic: Option<Traffic>,
    declared: Declared,
    usage: Option<Usage>,
    /// The headers of an upstream's response that some variable reads.
    upstream_headers: Vec<HeaderName>,
}

/// What a client's connection is doing, as in nginx.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectionState {
    /// Part of a request's head has arrived.
    Reading,
    /// A request is being answered.
    Writing,
    /// It is idle.
    Waiting,
}

impl Plugin {
    /// Declares the built-in metrics.
    ///
    /// Their labels include the address of each upstream peer, and they have no cap on their series.
    /// If clients can choose the peer, use [`Plugin::from_conf`] with `builtin off`.
    pub fn new(metrics: &Metrics) -> Result<Plugin, Error> {
        Plugin::with(metrics, true, Declared::default(), None, Vec::new())
    }

    /// Declares the metrics that the `metrics` and `usage` blocks of `conf` ask for.
    pub fn from_conf(metrics: &Metrics, conf: &Conf) -> Result<Plugin, Error> {
        let usage = conf.usage.as_ref().map(|usage| Usage::new(metrics, usage)).transpose()?;
        let conf = &conf.metrics;
        Plugin::with(
            metrics,
            conf.builtin,
            Declared::new(metrics, &conf.declared)?,
            usage,
            conf.upstream_headers.clone(),
        )
    }

    fn with(
        metrics: &Metrics,
        traffic: bool,
        declared: Declared,
        usage: Option<Usage>,
        upstream_headers: Vec<HeaderName>,
    ) -> Result<Plugin, Error> {
        let plugin = Plugin(Arc::new(Shared {
            metrics: metrics.clone(),
            connections: metrics.in_flight(builtin::CONNECTIONS.spec(metrics))?,
            traffic: traffic.then(|| Traffic::new(metrics)).transpose()?,
            declared,
            usage,
            upstream_headers,
        }));
        // All three series are there from the start.
        drop(
            [ConnectionState::Reading, ConnectionState::Writing, ConnectionState::Waiting]
                .map(|state| plugin.connection(state)),
        );
        Ok(plugin)
    }

    /// A proxy that does all that `proxy` does, and writes these metrics.
    pub fn wrap<P: ProxyHttp>(&self, proxy: P) -> Metered<P> {
        Metered::new(self.clone(), proxy)
    }

    /// Counts a connection in `http_connections`, until the result is dropped.
    pub fn connection(&self, state: ConnectionState) -> InFlightGuard {
        self.0.connections.enter([match state {
            ConnectionState::Reading => "reading",
            ConnectionState::Writing => "writing",
            ConnectionState::Waiting => "waiting",
        }])
    }

    /// Raises the in-flight gauges, which stay up for as long as `trace` lives.
    pub(crate) fn start(&self, session: &ServerSession, trace: &mut RequestInfo) {
        let Shared { metrics, traffic, declared, .. } = &*self.0;
        if trace.record && (traffic.is_some() || declared.has_in_flight()) {
            trace.flights = metrics.batch(|| {
                let mut flights = traffic.iter().map(Traffic::start).collect();
                declared.start(&Scope::new(session, trace), &mut flights);
                flights
            });
        }
    }

    /// Writes the metrics of a request that has ended.
    pub(crate) fn end(&self, session: &ServerSession, trace: &mut RequestInfo) {
        let Shared { metrics, traffic, declared, usage, .. } = &*self.0;
        if trace.record {
            let now = *trace.ended.insert(Instant::now());
            metrics.batch(|| {
                let scope = Scope::new(session, trace);
                traffic.iter().for_each(|traffic| traffic.end(&scope, now));
                declared.end(&scope);
                usage.iter().for_each(|usage| usage.end(&scope));
            });
        }
        trace.flights.clear();
    }
}
