//! Accepting connections on listening sockets, and running each connection as a task.
//!
//! The sockets are inherited from the master process, and other workers accept from them too. Accepting goes
//! on until the server *drains*, which means that it takes no more connections and lets its open requests
//! finish. A server that *stops* also cuts its open requests off.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use pingora::apps::HttpServerApp;
use tokio::task::{AbortHandle, JoinSet};

use super::bind::DEFAULT_BACKLOG;
use super::connection::serve_connection;
use super::listening_socket::ListeningSocket;
use super::server::{AcceptGuard, Server};
use super::socket::Socket;

/// How long a stopping server waits for the requests that it has cut off to reach the logs and the metrics.
const STOP_GRACE: Duration = Duration::from_millis(250);
/// How long to pause after `accept` fails. A cause such as a lack of file descriptors would recur at once.
const ACCEPT_ERROR_PAUSE: Duration = Duration::from_millis(100);
/// How often the tasks of closed connections are freed while no connection arrives.
const JOIN_INTERVAL: Duration = Duration::from_secs(1);

/// Serves the connections that arrive on `sockets`, and returns once `server` has drained or stopped.
///
/// `accept_guard` is dropped as soon as no more connections are accepted, which may be long before this
/// returns. Once every thread has dropped its guard, the process knows that it has stopped accepting.
pub(crate) async fn serve<A>(
    server: Server<A>,
    sockets: Vec<OwnedFd>,
    accept_guard: AcceptGuard,
) -> io::Result<()>
where
    A: HttpServerApp + Send + Sync + 'static,
{
    let server = Arc::new(server);
    let mut socket_tasks = JoinSet::new();
    for socket in sockets {
        let listener = ListeningSocket::new(socket)?;
        socket_tasks.spawn(serve_socket(server.clone(), listener, accept_guard.clone()));
    }
    drop(accept_guard);

    let drained = async {
        // A panic in one of these tasks is an error at once, because its socket is no longer served.
        while let Some(outcome) = socket_tasks.join_next().await {
            outcome?;
        }
        // A server with no sockets has no tasks to wait for, and must still run until it is told to drain.
        let _ = server.draining.clone().wait_for(|&draining| draining).await;
        Ok(())
    };
    let stop_grace_over = async {
        let _ = server.stopping.clone().wait_for(|&stopping| stopping).await;
        tokio::time::sleep(STOP_GRACE).await;
    };
    tokio::select! {
        outcome = drained => outcome,
        () = stop_grace_over => Ok(()),
    }
}

/// Accepts connections on one socket until the server drains, and then waits for those connections to close.
async fn serve_socket<A>(server: Arc<Server<A>>, listener: ListeningSocket, accept_guard: AcceptGuard)
where
    A: HttpServerApp + Send + Sync + 'static,
{
    let mut draining = server.draining.clone();
    let mut connections = Connections::new(server);
    let mut join_timer = tokio::time::interval(JOIN_INTERVAL);
    loop {
        let accepted = tokio::select! {
            biased;
            _ = draining.wait_for(|&draining| draining) => break,
            accepted = listener.accept() => accepted,
            _ = join_timer.tick() => {
                connections.join_finished();
                continue;
            }
        };
        match accepted {
            Ok(stream) => connections.spawn(stream),
            // The client gave up while its connection was in the queue.
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                log::error!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_ERROR_PAUSE).await;
            }
        }
        // Yielding gives the other workers a chance at their share of a burst of connections.
        tokio::task::yield_now().await;
    }
    connections.accept_queued_and_close(listener);
    drop(accept_guard);
    while connections.tasks.join_next().await.is_some() {}
}

/// The open connections that were accepted on one socket.
struct Connections<A> {
    server: Arc<Server<A>>,
    /// One task for each connection.
    tasks: JoinSet<()>,
    /// The same tasks, the oldest first. This stays empty unless the server has `max_connections`, which is a
    /// limit for each socket of each thread. At the limit, a new connection closes the oldest.
    oldest_first: VecDeque<AbortHandle>,
}

impl<A: HttpServerApp + Send + Sync + 'static> Connections<A> {
    fn new(server: Arc<Server<A>>) -> Connections<A> {
        Connections { server, tasks: JoinSet::new(), oldest_first: VecDeque::new() }
    }

    /// Frees the tasks of the connections that have closed. A finished task holds its memory until it is joined.
    fn join_finished(&mut self) {
        while self.tasks.try_join_next().is_some() {}
    }

    /// Starts a task that serves a newly accepted connection.
    fn spawn(&mut self, stream: Socket) {
        self.join_finished();
        let task = self.tasks.spawn(serve_connection(self.server.clone(), stream));
        if let Some(max_connections) = self.server.max_connections {
            self.oldest_first.retain(|task| !task.is_finished());
            self.oldest_first.push_back(task);
            let excess = self.oldest_first.len().saturating_sub(max_connections);
            for oldest in self.oldest_first.drain(..excess) {
                oldest.abort();
            }
        }
    }

    /// Accepts the connections that are already in the socket's queue, and closes this thread's copy of the
    /// socket.
    ///
    /// If this is the last copy, as at a shutdown, the kernel resets every connection that is left in the
    /// queue.
    fn accept_queued_and_close(&mut self, listener: ListeningSocket) {
        // Without a bound, new connections that kept arriving would hold up the drain.
        for _ in 0..DEFAULT_BACKLOG {
            let Ok(stream) = listener.accept_queued() else {
                break;
            };
            self.spawn(stream);
        }
    }
}
