//! A worker's copy of a listening socket, which may be for TCP or a Unix socket.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use pingora::protocols::{GetSocketDigest, SocketDigest, l4};
use socket2::{Domain, SockRef};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

pub(super) enum ListeningSocket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl ListeningSocket {
    /// Registers a non-blocking listening socket with this thread's runtime.
    pub(super) fn new(socket: OwnedFd) -> io::Result<ListeningSocket> {
        if SockRef::from(&socket).domain()? == Domain::UNIX {
            UnixListener::from_std(socket.into()).map(ListeningSocket::Unix)
        } else {
            TcpListener::from_std(socket.into()).map(ListeningSocket::Tcp)
        }
    }

    /// Waits for a connection. Cancelling the call loses none.
    pub(super) async fn accept(&self) -> io::Result<l4::stream::Stream> {
        match self {
            ListeningSocket::Tcp(listener) => {
                let (stream, client) = listener.accept().await?;
                Ok(with_digest(stream.into(), Some(client)))
            }
            ListeningSocket::Unix(listener) => {
                let (stream, _) = listener.accept().await?;
                Ok(with_digest(stream.into(), None))
            }
        }
    }

    /// Takes a connection that is already in the queue, even if the runtime has not noticed it yet.
    pub(super) fn accept_queued(&self) -> io::Result<l4::stream::Stream> {
        let (socket, client) = match self {
            ListeningSocket::Tcp(listener) => SockRef::from(listener).accept()?,
            ListeningSocket::Unix(listener) => SockRef::from(listener).accept()?,
        };
        socket.set_nonblocking(true)?;
        let stream = match self {
            ListeningSocket::Tcp(_) => TcpStream::from_std(socket.into())?.into(),
            ListeningSocket::Unix(_) => UnixStream::from_std(socket.into())?.into(),
        };
        Ok(with_digest(stream, client.as_socket()))
    }
}

/// Gives a connection its *digest*, which is Pingora's record of facts about a socket, such as its addresses. A
/// client of a Unix socket has no address.
fn with_digest(mut stream: l4::stream::Stream, client: Option<SocketAddr>) -> l4::stream::Stream {
    let digest = SocketDigest::from_raw_fd(stream.as_raw_fd());
    // Asking the socket for the address later would fail if the client had reset the connection by then.
    let _ = digest.peer_addr.set(client.map(Into::into));
    stream.set_socket_digest(digest);
    stream
}
