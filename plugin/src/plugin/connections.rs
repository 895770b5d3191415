//! Counting the connections of a metered proxy that runs as a service of Pingora's own server.
//!
//! Pingora's hooks see requests and not connections. So [`ConnectionCounter`] wraps the whole app, and keeps
//! a task-local guard that counts the connection in the `http_connections` gauge, whose label is the
//! connection's state. The hooks run on the connection's task, and move the connection between states with
//! [`set_connection_state`].
//!
//! The `Recorder` owns that gauge. An `InFlightGuard` adds 1 to one of the gauge's series until the guard is
//! dropped, so replacing a connection's guard moves the connection from one state to another.

use std::cell::Cell;
use std::sync::Arc;

use async_trait::async_trait;
use pingora::apps::ServerApp;
use pingora::protocols::Stream;
use pingora::server::ShutdownWatch;
use shmeter::InFlightGuard;

use super::recorder::{ConnectionState, Recorder};

tokio::task_local! {
    /// Counts the connection that this task serves in the connection's current state.
    static CONNECTION_GUARD: Cell<InFlightGuard>;
}

/// Moves the connection that this task serves to `state`.
///
/// This does nothing on a task that no [`ConnectionCounter`] started, such as that of an HTTP/2 stream.
pub(super) fn set_connection_state(recorder: &Recorder, state: ConnectionState) {
    let _ = CONNECTION_GUARD.try_with(|guard| guard.set(recorder.count_connection(state)));
}

/// An app that counts each connection for as long as the inner app serves it.
pub(super) struct ConnectionCounter<A> {
    pub(super) recorder: Arc<Recorder>,
    pub(super) app: Arc<A>,
}

#[async_trait]
impl<A: ServerApp + Send + Sync> ServerApp for ConnectionCounter<A> {
    async fn process_new(self: &Arc<Self>, stream: Stream, shutdown: &ShutdownWatch) -> Option<Stream> {
        self.recorder.count_accepted_connection();
        let guard = self.recorder.count_connection(ConnectionState::Waiting);
        CONNECTION_GUARD.scope(Cell::new(guard), self.app.process_new(stream, shutdown)).await
    }

    async fn cleanup(&self) {
        self.app.cleanup().await;
    }
}
