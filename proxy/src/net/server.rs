//! Accepting connections on inherited sockets, until it is time to drain.
//!
//! Pingora's own server binds its own sockets, handles signals, and sleeps through a fixed grace
//! period. Here the master does the first two, and a drain ends with its last connection.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use pingora::apps::HttpServerApp;
use pingora::listeners::tls::Acceptor;
use pingora::protocols::{GetSocketDigest, SocketDigest, l4};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};

use shmeter_pingora::Plugin;

const BACKLOG: i32 = 4096;
/// How long the requests that a stop cuts off have to be counted.
const LAST_WORDS: Duration = Duration::from_millis(250);

/// Binds a socket for workers to share.
pub(crate) fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    // Accepted sockets inherit this.
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// How the connections to one address are served.
#[derive(Clone)]
pub(crate) struct Door {
    /// How long a handshake, or a request's head, may take to arrive.
    pub(crate) header_timeout: Duration,
    /// How long a connection of HTTP/2 may be idle.
    pub(crate) idle_timeout: Duration,
    pub(crate) tls: Option<Arc<Acceptor>>,
    pub(crate) has_http2: bool,
}

/// One thread's HTTP server.
pub(crate) struct Server<A> {
    pub(crate) app: Arc<A>,
    /// What counts its connections.
    pub(crate) plugin: Option<Plugin>,
    /// By the local address.
    pub(crate) doors: Arc<dyn Fn(SocketAddr) -> Option<Door> + Send + Sync>,
    /// With this many connections on a socket, a new one pushes the oldest out.
    pub(crate) most_connections: Option<usize>,
    pub(crate) draining: watch::Receiver<bool>,
    /// Cuts a drain short.
    pub(crate) stopping: watch::Receiver<bool>,
}

impl<A: HttpServerApp + Send + Sync + 'static> Server<A> {
    /// Serves until it has drained. `accepting` is dropped once no more connections are taken.
    pub(crate) async fn run(
        self,
        sockets: Vec<std::net::TcpListener>,
        accepting: mpsc::Sender<()>,
    ) -> io::Result<()> {
        let (server, mut listeners) = (Arc::new(self), JoinSet::new());
        for socket in sockets {
            listeners.spawn(server.clone().accept(TcpListener::from_std(socket)?, accepting.clone()));
        }
        drop(accepting);
        let _ = server.draining.clone().wait_for(|&draining| draining).await;
        let overdue = async {
            let _ = server.stopping.clone().wait_for(|&stopping| stopping).await;
            tokio::time::sleep(LAST_WORDS).await;
        };
        tokio::select! {
            _ = listeners.join_all() => {}
            () = overdue => {}
        }
        Ok(())
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, accepting: mpsc::Sender<()>) {
        let (mut open, mut draining) = (Connections::default(), self.draining.clone());
        loop {
            let accepted = tokio::select! {
                biased;
                _ = draining.wait_for(|&draining| draining) => break,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((stream, client)) => open.add(&self, stream, client),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    log::error!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
            // The other workers get their chance at a burst of connections.
            tokio::task::yield_now().await;
        }
        // If the socket is closing for good, those in its queue would be reset.
        if let Ok(listener) = listener.into_std() {
            for (stream, client) in std::iter::from_fn(|| listener.accept().ok()).take(BACKLOG as usize) {
                if let Ok(stream) = stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream)) {
                    open.add(&self, stream, client);
                }
            }
        }
        drop(accepting);
        while open.tasks.join_next().await.is_some() {}
    }
}

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    /// The oldest first. Kept only if there is a limit.
    by_age: VecDeque<AbortHandle>,
}

impl Connections {
    fn add<A>(&mut self, server: &Arc<Server<A>>, stream: TcpStream, client: SocketAddr)
    where
        A: HttpServerApp + Send + Sync + 'static,
    {
        while self.tasks.try_join_next().is_some() {}
        let digest = SocketDigest::from_raw_fd(stream.as_raw_fd());
        // Asking the socket later would fail if the client had reset it by then.
        let _ = digest.peer_addr.set(Some(client.into()));
        let mut stream = l4::stream::Stream::from(stream);
        stream.set_socket_digest(digest);
        let task = self.tasks.spawn(server.clone().converse(stream));
        if let Some(most) = server.most_connections {
            self.by_age.retain(|task| !task.is_finished());
            self.by_age.push_back(task);
            self.by_age.drain(..self.by_age.len().saturating_sub(most)).for_each(|oldest| oldest.abort());
        }
    }
}
