//! A client's connection as Pingora sees it, which is one request at a time.
//!
//! Pingora fails a request if more bytes arrive while it is proxied, and drops a connection with its
//! input unread, which resets it and loses the reply. So what follows a request is held back here,
//! and the connection is handed back when Pingora lets go of it.
//!
//! Pingora also writes a response's head and its body one after the other. The head waits here for the
//! body, if that is at hand, which saves a system call and a packet with no buffer on idle connections.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};

use async_trait::async_trait;
use bytes::{Buf, BytesMut};
use pingora::protocols::raw_connect::ProxyDigest;
use pingora::protocols::tls::{SslDigest, TlsRef};
use pingora::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, Stream,
    TimingDigest, UniqueID, UniqueIDType,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::oneshot;

/// How much of the next request is read ahead, in order to notice a client that leaves.
const READ_AHEAD: usize = 4096;
/// The most of a body that is copied in order to go with its head.
const WITH_HEAD: usize = 16 << 10;

#[derive(Debug)]
pub(super) struct Wire {
    /// Until it is dropped, with where it goes then if some of a request is unread.
    lent: Option<(Stream, oneshot::Sender<Stream>)>,
    /// What has been read, and not given to Pingora.
    pub(super) ahead: BytesMut,
    /// How much more Pingora may read. `None` if only Pingora can tell where the request ends.
    pub(super) allowance: Option<u64>,
    /// Whether the next write is a head.
    pub(super) expects_head: bool,
    /// What has been taken for writing, and not written yet.
    unsent: BytesMut,
    /// Makes all reads and writes fail.
    cut: Arc<AtomicBool>,
}

impl Wire {
    pub(super) fn new(stream: Stream, cut: Arc<AtomicBool>) -> (Box<Wire>, oneshot::Receiver<Stream>) {
        let (sender, unread) = oneshot::channel();
        (
            Box::new(Wire {
                lent: Some((stream, sender)),
                ahead: BytesMut::new(),
                allowance: Some(0),
                expects_head: false,
                unsent: BytesMut::new(),
                cut,
            }),
            unread,
        )
    }

    /// The connection itself, and what has been read from it.
    pub(super) fn parts(&mut self) -> io::Result<(&mut Stream, &mut BytesMut)> {
        match &mut self.lent {
            Some((stream, _)) if !self.cut.load(Relaxed) => Ok((stream, &mut self.ahead)),
            _ => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }

    fn stream(&mut self) -> io::Result<Pin<&mut Stream>> {
        Ok(Pin::new(self.parts()?.0))
    }

    fn poll_unsent(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let Some((stream, _)) = self.lent.as_mut().filter(|_| !self.cut.load(Relaxed)) else {
                return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
            };
            match ready!(Pin::new(stream).poll_write(context, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                // An idle connection keeps no buffer.
                written if written == self.unsent.len() => self.unsent = BytesMut::new(),
                written => self.unsent.advance(written),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Is ready only once the client has left.
    fn poll_ahead(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (stream, ahead) = self.parts()?;
        while ahead.len() < READ_AHEAD {
            let mut space = [0; 256];
            let mut read = ReadBuf::new(&mut space);
            ready!(Pin::new(&mut *stream).poll_read(context, &mut read))?;
            if read.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
            ahead.extend_from_slice(read.filled());
        }
        Poll::Pending
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        let _ = self.poll_unsent(&mut Context::from_waker(Waker::noop()));
        let has_unread = self.allowance != Some(0) || !self.ahead.is_empty();
        if let Some((stream, owner)) = self.lent.take().filter(|_| has_unread && !self.cut.load(Relaxed)) {
            let _ = owner.send(stream);
        }
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Pingora watches the client whenever it waits for the upstream, so no head is kept waiting.
        let _ = self.poll_unsent(context)?;
        let (start, allowance) = (out.filled().len(), self.allowance);
        if allowance == Some(0) {
            return self.poll_ahead(context);
        }
        if !self.ahead.is_empty() {
            let length = allowance.unwrap_or(u64::MAX).min(self.ahead.len().min(out.remaining()) as u64);
            out.put_slice(&self.ahead[..length as usize]);
            self.ahead.advance(length as usize);
            self.allowance = allowance.map(|allowance| allowance - length);
            return Poll::Ready(Ok(()));
        }
        ready!(self.stream()?.poll_read(context, out))?;
        if let Some(allowance) = allowance {
            let own = ((out.filled().len() - start) as u64).min(allowance);
            self.ahead.extend_from_slice(&out.filled()[start + own as usize..]);
            out.set_filled(start + own as usize);
            self.allowance = Some(allowance - own);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if std::mem::take(&mut self.expects_head) {
            self.unsent.reserve(bytes.len() + 1024);
            self.unsent.extend_from_slice(bytes);
            return Poll::Ready(Ok(bytes.len()));
        } else if !self.unsent.is_empty() && self.unsent.len() + bytes.len() <= WITH_HEAD {
            self.unsent.extend_from_slice(bytes);
            let _ = self.poll_unsent(context)?;
            return Poll::Ready(Ok(bytes.len()));
        }
        ready!(self.poll_unsent(context))?;
        self.stream()?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_unsent(context))?;
        self.stream()?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.lent.as_ref().is_some_and(|(stream, _)| stream.is_write_vectored())
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_unsent(context))?;
        self.stream()?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_unsent(context))?;
        self.stream()?.poll_shutdown(context)
    }
}

#[async_trait]
impl Shutdown for Wire {
    async fn shutdown(&mut self) {
        let _ = AsyncWriteExt::shutdown(self).await;
    }
}

impl UniqueID for Wire {
    fn id(&self) -> UniqueIDType {
        self.lent.as_ref().map_or(-1, |(stream, _)| stream.id())
    }
}

impl GetSocketDigest for Wire {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        self.lent.as_ref()?.0.get_socket_digest()
    }
}

impl GetTimingDigest for Wire {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl GetProxyDigest for Wire {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl Ssl for Wire {
    fn get_ssl(&self) -> Option<&TlsRef> {
        self.lent.as_ref()?.0.get_ssl()
    }

    fn get_ssl_digest(&self) -> Option<Arc<SslDigest>> {
        self.lent.as_ref()?.0.get_ssl_digest()
    }
}

impl Peek for Wire {}
