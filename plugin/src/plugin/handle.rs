//! The public handle on a set of metrics that proxies write.

use std::sync::Arc;

use pingora::proxy::ProxyHttp;
use shmeter::{Error, InFlightGuard, Metrics};

use super::metered::Metered;
use super::recorder::{ConnectionState, Recorder};
use crate::config::Conf;

/// A set of metrics that proxies write as their requests end. Clones are cheap, and share the metrics.
#[derive(Clone)]
pub struct Plugin(Arc<Recorder>);

impl Plugin {
    /// Declares the built-in metrics.
    ///
    /// The built-in metrics have the address of each upstream server as a label, and have no cap on their
    /// series. If clients can choose that server, they can fill the zone with series. In that case, use
    /// [`Plugin::from_conf`] with `builtin off`.
    pub fn new(metrics: &Metrics) -> Result<Plugin, Error> {
        Ok(Plugin(Arc::new(Recorder::builtin_only(metrics)?)))
    }

    /// Declares the metrics that the `metrics` and `usage` blocks of `conf` ask for.
    pub fn from_conf(metrics: &Metrics, conf: &Conf) -> Result<Plugin, Error> {
        Ok(Plugin(Arc::new(Recorder::from_conf(metrics, conf)?)))
    }

    /// Returns a proxy that does all that `proxy` does, and also writes these metrics.
    pub fn wrap<P: ProxyHttp>(&self, proxy: P) -> Metered<P> {
        Metered::new(self.0.clone(), proxy)
    }

    /// Counts a connection in the `http_connections` gauge, until the returned guard is dropped.
    pub fn connection(&self, state: ConnectionState) -> InFlightGuard {
        self.0.count_connection(state)
    }

    /// Returns the recorder, which holds the metrics and writes them as requests start and end.
    /// `shmeter-proxy` calls it directly, without wrapping a `ProxyHttp`. This method is not part of the
    /// public API.
    #[doc(hidden)]
    pub fn recorder(&self) -> &Arc<Recorder> {
        &self.0
    }
}
