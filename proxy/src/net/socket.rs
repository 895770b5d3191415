//! A connected TCP or Unix socket, in the form that Pingora's sessions take.
//!
//! Pingora has a type of its own for this. That type reads the clock whenever it has to wait, makes a system call
//! when it is dropped, and hides the socket's readiness, without which a body cannot be spliced.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use pingora::protocols::raw_connect::ProxyDigest;
use pingora::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, Stream,
    TimingDigest, UniqueID, UniqueIDType,
};
use rustix::net::{RecvFlags, SendFlags};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, Interest, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

/// A connection without TLS, to a client or to an upstream server.
#[derive(Debug)]
pub(crate) struct Socket {
    kind: Kind,
    /// A *digest* is Pingora's word for facts about a connection. This one has the addresses.
    socket_digest: Option<Arc<SocketDigest>>,
    /// This digest has the header of the PROXY protocol.
    proxy_digest: Option<Arc<ProxyDigest>>,
}

#[derive(Debug)]
enum Kind {
    Tcp(TcpStream),
    Unix(UnixStream),
}

/// Evaluates `$action` with `$stream` bound to the Tokio stream in `$kind`, whichever type that stream has.
macro_rules! with_stream {
    ($kind:expr, $stream:ident => $action:expr) => {
        match $kind {
            Kind::Tcp($stream) => $action,
            Kind::Unix($stream) => $action,
        }
    };
}

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Socket {
        Socket { kind: Kind::Tcp(stream), socket_digest: None, proxy_digest: None }
    }
}

impl From<UnixStream> for Socket {
    fn from(stream: UnixStream) -> Socket {
        Socket { kind: Kind::Unix(stream), socket_digest: None, proxy_digest: None }
    }
}

impl Socket {
    /// Returns the socket that `stream` is, or `None` if `stream` has TLS or another wrapper.
    pub(crate) fn of(stream: &Stream) -> Option<&Socket> {
        (**stream).as_any().downcast_ref()
    }

    /// Is ready if a read might not have to wait.
    pub(super) fn poll_read_ready(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        with_stream!(&self.kind, stream => stream.poll_read_ready(context))
    }

    /// Waits until the socket is readable, and calls `read`, which must fail with `WouldBlock` if it has to wait.
    pub(super) fn poll_read_with<T>(
        &self,
        context: &mut Context<'_>,
        mut read: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            ready!(self.poll_read_ready(context))?;
            if let Some(outcome) = self.try_io(Interest::READABLE, &mut read) {
                return Poll::Ready(outcome);
            }
        }
    }

    /// Waits until the socket is writable, and calls `write`, which must fail with `WouldBlock` if it has to wait.
    pub(super) fn poll_write_with<T>(
        &self,
        context: &mut Context<'_>,
        mut write: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            ready!(with_stream!(&self.kind, stream => stream.poll_write_ready(context)))?;
            if let Some(outcome) = self.try_io(Interest::WRITABLE, &mut write) {
                return Poll::Ready(outcome);
            }
        }
    }

    /// Writes `bytes`, and lets the kernel hold them until the socket is closed, for up to 200 ms.
    pub(super) fn poll_write_before_close(
        &self,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_with(context, |socket| {
            Ok(rustix::net::send(socket, bytes, SendFlags::MORE | SendFlags::NOSIGNAL)?)
        })
    }

    /// Calls `operation`. If that would block, this tells Tokio that the socket is not ready, and returns `None`.
    fn try_io<T>(
        &self,
        interest: Interest,
        operation: impl FnOnce(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Option<io::Result<T>> {
        match with_stream!(&self.kind, stream => stream.try_io(interest, || operation(stream.as_fd()))) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            outcome => Some(outcome),
        }
    }

    /// Waits for the next byte, and leaves it unread. Returns `None` if the connection ends or fails first.
    pub(super) async fn peek_byte(&self) -> Option<u8> {
        let mut byte = [0];
        let mut peek = |socket: BorrowedFd<'_>| Ok(rustix::net::recv(socket, &mut byte, RecvFlags::PEEK)?);
        let (length, _) =
            std::future::poll_fn(|context| self.poll_read_with(context, &mut peek)).await.ok()?;
        (length > 0).then_some(byte[0])
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        with_stream!(&mut self.kind, stream => Pin::new(stream).poll_read(context, output))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        with_stream!(&mut self.kind, stream => Pin::new(stream).poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        with_stream!(&mut self.kind, stream => Pin::new(stream).poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// Does nothing, because the socket has no buffer outside the kernel.
    fn poll_flush(self: Pin<&mut Self>, _context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        with_stream!(&mut self.kind, stream => Pin::new(stream).poll_shutdown(context))
    }
}

// Pingora requires the traits below of every connection.

#[async_trait]
impl Shutdown for Socket {
    async fn shutdown(&mut self) {
        let _ = AsyncWriteExt::shutdown(self).await;
    }
}

impl UniqueID for Socket {
    fn id(&self) -> UniqueIDType {
        with_stream!(&self.kind, stream => stream.as_raw_fd())
    }
}

impl GetSocketDigest for Socket {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        self.socket_digest.clone()
    }

    fn set_socket_digest(&mut self, digest: SocketDigest) {
        self.socket_digest = Some(Arc::new(digest));
    }
}

impl GetProxyDigest for Socket {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        self.proxy_digest.clone()
    }

    fn set_proxy_digest(&mut self, digest: ProxyDigest) {
        self.proxy_digest = Some(Arc::new(digest));
    }
}

impl GetTimingDigest for Socket {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl Ssl for Socket {}

impl Peek for Socket {}
