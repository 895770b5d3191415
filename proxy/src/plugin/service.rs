//! A metered proxy as a service of Pingora's own server, which also counts its connections.

use std::cell::Cell;
use std::sync::Arc;

use async_trait::async_trait;
use pingora::apps::ServerApp;
use pingora::protocols::Stream;
use pingora::proxy::ProxyHttp;
use pingora::server::ShutdownWatch;
use pingora::server::configuration::ServerConf;
use pingora::services::listening::Service;
use shmeter::InFlightGuard;

use super::{ConnectionState, Metered, Plugin};

tokio::task_local! {
    /// The state of the connection that this task serves.
    static STATE: Cell<InFlightGuard>;
}

impl<P> Metered<P>
where
    P: ProxyHttp + Send + Sync + 'static,
    P::CTX: Send + Sync,
{
    /// Like Pingora's `http_proxy_service`, and counts connections in `http_connections` too. One is
    /// `writing` while it has a request of HTTP/1, and otherwise `waiting`.
    pub fn into_service(
        self,
        configuration: &Arc<ServerConf>,
    ) -> Service<impl ServerApp + Send + Sync + use<P>> {
        let plugin = self.plugin.clone();
        let app = Arc::new(pingora::proxy::http_proxy(configuration, self));
        Service::new("shmeter proxy".into(), Counted { plugin, app })
    }
}

impl Plugin {
    /// Does nothing outside such a service.
    pub(super) fn note_state(&self, state: ConnectionState) {
        let _ = STATE.try_with(|own| own.set(self.connection(state)));
    }
}

struct Counted<A> {
    plugin: Plugin,
    app: Arc<A>,
}

#[async_trait]
impl<A: ServerApp + Send + Sync> ServerApp for Counted<A> {
    async fn process_new(self: &Arc<Self>, stream: Stream, shutdown: &ShutdownWatch) -> Option<Stream> {
        STATE
            .scope(
                self.plugin.connection(ConnectionState::Waiting).into(),
                self.app.process_new(stream, shutdown),
            )
            .await
    }

    async fn cleanup(&self) {
        self.app.cleanup().await;
    }
}
