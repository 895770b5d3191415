//! The `shmeter` program, around somebody else's proxy.

use std::process::ExitCode;
use std::sync::Arc;

use async_trait::async_trait;
use pingora::apps::{HttpServerApp, ReusedHttpStream};
use pingora::protocols::http::ServerSession;
use pingora::proxy::ProxyHttp;
use pingora::server::ShutdownWatch;
use shmeter::Metrics;

use crate::{Failure, Metered, Plugin};

/// The whole `shmeter` program, with a proxy of yours in place of its own.
///
/// That gives your proxy worker processes, reloads, readers and the commands. The conf's `http` block
/// says where to listen and with which certificates, and its locations are not used.
///
/// ```no_run
/// # use pingora::prelude::*;
/// # struct MyProxy;
/// # #[async_trait::async_trait]
/// # impl ProxyHttp for MyProxy {
/// #     type CTX = ();
/// #     fn new_ctx(&self) {}
/// #     async fn upstream_peer(&self, _: &mut Session, _: &mut ()) -> Result<Box<HttpPeer>> { unreachable!() }
/// # }
/// fn main() -> std::process::ExitCode {
///     shmeter_proxy::Program::new(|_metrics, plugin| Ok(plugin.wrap(MyProxy))).main()
/// }
/// ```
#[must_use = "a program does nothing until `main` is called"]
pub struct Program {
    pub(crate) variables: Vec<String>,
    /// `None` is the reverse proxy.
    pub(crate) make: Option<Box<Make>>,
}

type Make = dyn Fn(&Metrics, &Plugin) -> Result<AnyApp, Failure>;

impl Program {
    /// `make` is called for each thread of each writer. The master calls it too at each load of the conf,
    /// and drops the proxy: the metrics that it declares there are those that stay in the zone.
    pub fn new<P>(
        make: impl Fn(&Metrics, &Plugin) -> Result<Metered<P>, Box<dyn std::error::Error + Send + Sync>> + 'static,
    ) -> Program
    where
        P: ProxyHttp + Send + Sync + 'static,
        P::CTX: Send + Sync,
    {
        let make = move |metrics: &Metrics, plugin: &Plugin| {
            Ok(AnyApp(Box::new(Arc::new(pingora::proxy::http_proxy(
                &Arc::default(),
                make(metrics, plugin)?,
            )))))
        };
        Program { variables: Vec::new(), make: Some(Box::new(make)) }
    }

    /// Lets the conf use `$name`, which the proxy sets with [`RequestInfo::set_variable`](crate::RequestInfo::set_variable).
    pub fn variable(mut self, name: impl Into<String>) -> Program {
        self.variables.push(name.into());
        self
    }

    /// Runs it with this process's arguments.
    ///
    /// Workers are started by running the same executable again, so call this first thing in `main`.
    pub fn main(self) -> ExitCode {
        crate::cli::main(&self)
    }
}

/// Runs the `shmeter` program as it is. See [`Program::main`].
pub fn main() -> ExitCode {
    Program { variables: Vec::new(), make: None }.main()
}

/// An app of any type.
pub(crate) struct AnyApp(Box<dyn App>);

#[async_trait]
trait App: Send + Sync {
    async fn serve(&self, session: ServerSession, draining: &ShutdownWatch) -> Option<ReusedHttpStream>;
}

#[async_trait]
impl<A: HttpServerApp + Send + Sync> App for Arc<A> {
    async fn serve(&self, session: ServerSession, draining: &ShutdownWatch) -> Option<ReusedHttpStream> {
        self.process_new_http(session, draining).await
    }
}

#[async_trait]
impl HttpServerApp for AnyApp {
    async fn process_new_http(
        self: &Arc<Self>,
        session: ServerSession,
        draining: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        self.0.serve(session, draining).await
    }
}
