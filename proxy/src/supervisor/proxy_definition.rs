//! Which proxy the writers run: shmeter's own reverse proxy, or a user's `ProxyHttp`.

use std::error::Error;
use std::sync::Arc;

use async_trait::async_trait;
use pingora::apps::{HttpServerApp, ReusedHttpStream};
use pingora::protocols::http::ServerSession;
use pingora::proxy::ProxyHttp;
use pingora::server::ShutdownWatch;
use shmeter::Metrics;
use shmeter_pingora::{Metered, Plugin};

use crate::config::ProxyKind;

/// An error from the user's own code.
pub(crate) type UserError = Box<dyn Error + Send + Sync>;

/// What the executable has chosen to run.
pub(crate) struct ProxyDefinition {
    /// `None` means shmeter's own reverse proxy.
    pub(crate) custom: Option<CustomProxy>,
    /// The names of the `$variables` that a custom proxy sets, and that the conf may therefore use.
    pub(crate) variables: Vec<String>,
}

impl ProxyDefinition {
    pub(crate) fn kind(&self) -> ProxyKind {
        if self.custom.is_some() { ProxyKind::Custom } else { ProxyKind::BuiltIn }
    }

    /// Declares the metrics that a custom proxy declares in its own code, by building that proxy.
    pub(crate) fn declare_metrics(&self, metrics: &Metrics, plugin: &Plugin) -> Result<(), UserError> {
        if let Some(custom) = &self.custom {
            custom.build(metrics, plugin)?;
        }
        Ok(())
    }
}

/// The function that builds a user's proxy, with the proxy's type erased.
pub(crate) struct CustomProxy(Box<BuildApp>);

type BuildApp = dyn Fn(&Metrics, &Plugin) -> Result<BoxedApp, UserError>;

impl CustomProxy {
    /// Wraps the user's `make_proxy`. That function is given the zone's `Metrics`, and the `Plugin` whose
    /// `wrap` turns a proxy into a `Metered` one, which writes the conf's metrics for each request.
    pub(crate) fn new<P>(
        make_proxy: impl Fn(&Metrics, &Plugin) -> Result<Metered<P>, UserError> + 'static,
    ) -> CustomProxy
    where
        P: ProxyHttp + Send + Sync + 'static,
        P::CTX: Send + Sync,
    {
        CustomProxy(Box::new(move |metrics, plugin| {
            let proxy = make_proxy(metrics, plugin)?;
            // The first argument is Pingora's `ServerConf`, which is left at its defaults.
            let app = Arc::new(pingora::proxy::http_proxy(&Arc::default(), proxy));
            Ok(BoxedApp(Box::new(app)))
        }))
    }

    /// Builds one copy of the user's proxy. A writer calls this once for each of its threads. The master
    /// calls it too, only so that the user's function declares its metrics in the zone.
    pub(super) fn build(&self, metrics: &Metrics, plugin: &Plugin) -> Result<BoxedApp, UserError> {
        (self.0)(metrics, plugin)
    }
}

/// An [`HttpServerApp`] of any type.
pub(super) struct BoxedApp(Box<dyn DynApp>);

/// [`HttpServerApp`] in a form that can be a trait object. `HttpServerApp` itself cannot be one, because its
/// method takes `&Arc<Self>`.
#[async_trait]
trait DynApp: Send + Sync {
    async fn serve(&self, session: ServerSession, draining: &ShutdownWatch) -> Option<ReusedHttpStream>;
}

#[async_trait]
impl<A: HttpServerApp + Send + Sync> DynApp for Arc<A> {
    async fn serve(&self, session: ServerSession, draining: &ShutdownWatch) -> Option<ReusedHttpStream> {
        self.process_new_http(session, draining).await
    }
}

#[async_trait]
impl HttpServerApp for BoxedApp {
    async fn process_new_http(
        self: &Arc<Self>,
        session: ServerSession,
        draining: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        self.0.serve(session, draining).await
    }
}
