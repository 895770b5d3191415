//! The state that all the connections of one thread share: the app that answers requests, and the flags that
//! tell the server to end.
//!
//! A server ends in one of two ways. To *drain* is to accept no more connections, and to let open requests
//! finish. To *stop* is to cut the open requests off as well.

use std::sync::Arc;

use shmeter::InFlightGuard;
use shmeter_pingora::{ConnectionState, Plugin};
use tokio::sync::{mpsc, watch};

use super::address::Address;
use super::listener::ListenerConfig;

/// Returns the settings for a connection, given its local address. On `None`, the connection is closed.
pub(crate) type ListenerLookup = Arc<dyn Fn(Address) -> Option<ListenerConfig> + Send + Sync>;

/// Held by everything in a process that may still accept a connection.
///
/// Nothing is ever sent on this channel. The channel closes when the last guard is dropped, which tells the
/// receiver that the process accepts no more connections.
pub(crate) type AcceptGuard = mpsc::Sender<()>;

/// One thread's HTTP server. Pass it to [`serve`](super::serve) to run it.
pub(crate) struct Server<A> {
    /// The Pingora `HttpServerApp` that answers each request.
    pub(crate) app: Arc<A>,
    /// shmeter's metrics plugin for Pingora, whose gauge counts this server's connections, or `None` if the
    /// connections are not counted.
    pub(crate) plugin: Option<Plugin>,
    pub(crate) find_listener: ListenerLookup,
    /// The most connections that this thread keeps open from each listening socket. Other threads count their
    /// own. At the limit, a new connection closes the oldest.
    pub(crate) max_connections: Option<usize>,
    /// Becomes true when the server must drain.
    pub(crate) draining: watch::Receiver<bool>,
    /// Becomes true when the server must stop. `draining` must be set as well.
    pub(crate) stopping: watch::Receiver<bool>,
}

impl<A> Server<A> {
    /// Counts one connection as being in `state`, until the returned guard is dropped.
    pub(super) fn count_connection(&self, state: ConnectionState) -> Option<InFlightGuard> {
        self.plugin.as_ref().map(|plugin| plugin.connection(state))
    }
}
