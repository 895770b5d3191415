//! A worker's copy of a listening socket, which may be for TCP or a Unix socket.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use pingora::protocols::{GetSocketDigest, SocketDigest, UniqueID};
use socket2::{Domain, SockRef};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use super::socket::Socket;

pub(super) enum ListeningSocket {
    Tcp {
        listener: TcpListener,
        /// The local address of every connection, unless the socket listens on all of the host's addresses.
        local_address: Option<SocketAddr>,
    },
    Unix(UnixListener),
}

impl ListeningSocket {
    /// Registers a non-blocking listening socket with this thread's runtime.
    pub(super) fn new(socket: OwnedFd) -> io::Result<ListeningSocket> {
        if SockRef::from(&socket).domain()? == Domain::UNIX {
            UnixListener::from_std(socket.into()).map(ListeningSocket::Unix)
        } else {
            let listener = TcpListener::from_std(socket.into())?;
            let bound_address = listener.local_addr()?;
            let is_wildcard = bound_address.ip().to_canonical().is_unspecified();
            Ok(ListeningSocket::Tcp { listener, local_address: (!is_wildcard).then_some(bound_address) })
        }
    }

    /// Waits for a connection. Cancelling the call loses none.
    pub(super) async fn accept(&self) -> io::Result<Socket> {
        match self {
            ListeningSocket::Tcp { listener, .. } => {
                let (stream, client) = listener.accept().await?;
                Ok(self.with_digest(stream.into(), Some(client)))
            }
            ListeningSocket::Unix(listener) => {
                let (stream, _) = listener.accept().await?;
                Ok(self.with_digest(stream.into(), None))
            }
        }
    }

    /// Takes a connection that is already in the queue, even if the runtime has not noticed it yet.
    pub(super) fn accept_queued(&self) -> io::Result<Socket> {
        let (socket, client) = match self {
            ListeningSocket::Tcp { listener, .. } => SockRef::from(listener).accept()?,
            ListeningSocket::Unix(listener) => SockRef::from(listener).accept()?,
        };
        socket.set_nonblocking(true)?;
        let stream = match self {
            ListeningSocket::Tcp { .. } => TcpStream::from_std(socket.into())?.into(),
            ListeningSocket::Unix(_) => UnixStream::from_std(socket.into())?.into(),
        };
        Ok(self.with_digest(stream, client.as_socket()))
    }

    /// Gives a connection its *digest*, which is Pingora's record of facts about a socket, such as its addresses. A
    /// client of a Unix socket has no address.
    fn with_digest(&self, mut socket: Socket, client: Option<SocketAddr>) -> Socket {
        let digest = SocketDigest::from_raw_fd(socket.id());
        // Asking the socket for the address later would fail if the client had reset the connection by then.
        let _ = digest.peer_addr.set(client.map(Into::into));
        if let ListeningSocket::Tcp { local_address: Some(address), .. } = self {
            // This saves the system call with which the digest would find the address.
            let _ = digest.local_addr.set(Some((*address).into()));
        }
        socket.set_socket_digest(digest);
        socket
    }
}
