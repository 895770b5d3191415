//! An encrypted connection, to a client or to an upstream server, in the form that Pingora's sessions take.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use async_trait::async_trait;
use openssl::error::ErrorStack;
use openssl::ssl::{self, Ssl, SslRef, SslVersion};
use pingora::protocols::raw_connect::ProxyDigest;
use pingora::protocols::tls::SslDigest;
use pingora::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, TimingDigest, UniqueID,
    UniqueIDType,
};
use shmeter_openssl::has_unread_input;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_openssl::SslStream;

use super::socket::QueuedSocket;
use crate::net::Socket;

/// The most data that one TLS record holds.
const RECORD_SIZE: usize = 16 << 10;
/// The most data that one write takes. Its records are sent in one system call.
const MAX_WRITE: usize = 4 * RECORD_SIZE;
/// Room for the headers, padding and authentication tags of one write's records.
const WRITE_OVERHEAD: usize = 512;

/// A TLS connection. As with a buffered writer, only a flush ensures that what was written has been sent.
#[derive(Debug)]
pub(crate) struct TlsStream {
    inner: SslStream<QueuedSocket>,
    /// Pingora's summary of the handshake, once that has succeeded.
    digest: Option<Arc<SslDigest>>,
    /// Whether the handshake has succeeded, and the `close_notify` alert has not yet been written.
    is_open: bool,
    /// Whether a read has met the end of the connection, or an error.
    has_input_ended: bool,
}

impl TlsStream {
    /// Wraps `socket`. `ssl` must have been told which side of the handshake it is.
    pub(crate) fn new(ssl: Ssl, socket: Socket) -> Result<Box<TlsStream>, ErrorStack> {
        let inner = SslStream::new(ssl, QueuedSocket::new(socket))?;
        Ok(Box::new(TlsStream { inner, digest: None, is_open: false, has_input_ended: false }))
    }

    /// Does the handshake, which must come before any read or write.
    pub(crate) async fn handshake(&mut self) -> Result<(), ssl::Error> {
        Pin::new(&mut self.inner).do_handshake().await?;
        // A handshake that succeeds can leave errors in the thread's queue of errors. OpenSSL would blame
        // those on the next connection that has to wait.
        drop(ErrorStack::get());
        self.digest = Some(Arc::new(digest_of(self.ssl())));
        self.is_open = true;
        Ok(())
    }

    /// Returns OpenSSL's state of the connection, such as the peer's certificate.
    pub(crate) fn ssl(&self) -> &SslRef {
        self.inner.ssl()
    }

    fn socket(&self) -> &Socket {
        &self.inner.get_ref().inner
    }

    /// Encrypts all of `bytes`, and starts to send them. The socket's queue must be empty.
    fn encrypt(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if bytes.len() > RECORD_SIZE {
            self.inner.get_mut().start_batch(bytes.len() + WRITE_OVERHEAD);
        }
        // This waits only if an upstream server has begun a new handshake.
        let written = ready!(Pin::new(&mut self.inner).poll_write(context, bytes))?;
        // What the socket does not take now goes out with the next write, read or flush.
        let _ = self.inner.get_mut().poll_send_queue(context)?;
        Poll::Ready(Ok(written))
    }

    /// Writes the `close_notify` alert, once. This does not wait for the peer's own alert.
    fn write_close_notify(&mut self, context: &mut Context<'_>) {
        if std::mem::take(&mut self.is_open) {
            // This fails if the connection is already broken, and the peer then needs no alert.
            let _ = Pin::new(&mut self.inner).poll_shutdown(context);
        }
    }
}

/// Summarizes a handshake. Pingora's digests spell versions and ciphers as rustls does, such as `TLSv1_3` and
/// `TLS13_AES_128_GCM_SHA256`, and users' own proxies may rely on that.
fn digest_of(ssl: &SslRef) -> SslDigest {
    let version = match ssl.version2() {
        Some(SslVersion::TLS1_3) => "TLSv1_3",
        Some(SslVersion::TLS1_2) => "TLSv1_2",
        _ => ssl.version_str(),
    };
    let cipher = ssl.current_cipher().and_then(|cipher| {
        let suite = rustls::CipherSuite::from(u16::from_be_bytes(cipher.protocol_id()));
        suite.as_str().or_else(|| cipher.standard_name())
    });
    // The last three arguments describe a client's certificate, which `TlsFacts` holds instead.
    SslDigest::new(cipher.unwrap_or_default(), version, None, None, Vec::new())
}

impl Drop for TlsStream {
    fn drop(&mut self) {
        // Some peers will not resume a session whose connection ended without the alert.
        let context = &mut Context::from_waker(Waker::noop());
        self.write_close_notify(context);
        let _ = self.inner.get_mut().poll_send_queue(context);
    }
}

impl AsyncRead for TlsStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // A proxy often reads only to notice if its peer leaves. Finding nothing to read costs OpenSSL about as much
        // as decrypting a short record, so the socket is asked first.
        if !self.has_input_ended && !has_unread_input(self.ssl()) {
            ready!(self.inner.get_mut().poll_read_ready(context))?;
        }
        let room = output.remaining();
        let outcome = ready!(Pin::new(&mut self.inner).poll_read(context, output));
        self.has_input_ended = output.remaining() == room;
        Poll::Ready(outcome)
    }
}

impl AsyncWrite for TlsStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.inner.get_mut().poll_send_queue(context))?;
        self.encrypt(context, &bytes[..bytes.len().min(MAX_WRITE)])
    }

    /// Joins the slices, so that a frame's header does not cost a record and a system call of its own.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let total: usize = slices.iter().map(|slice| slice.len()).sum();
        let length = total.min(MAX_WRITE);
        if let Some(first) = slices.iter().find(|slice| !slice.is_empty())
            && first.len() >= length
        {
            return self.poll_write(context, first);
        }

        ready!(self.inner.get_mut().poll_send_queue(context))?;
        let mut joined = Vec::with_capacity(length);
        for slice in slices {
            let room = length - joined.len();
            joined.extend_from_slice(&slice[..slice.len().min(room)]);
        }
        self.encrypt(context, &joined)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner.get_mut().poll_send_queue(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write_close_notify(context);
        let socket = self.inner.get_mut();
        ready!(socket.poll_send_queue(context))?;
        Pin::new(&mut socket.inner).poll_shutdown(context)
    }
}

// Pingora requires the traits below of every connection. A *digest* is Pingora's word for facts about a
// connection, such as its addresses or its TLS cipher.

#[async_trait]
impl Shutdown for TlsStream {
    async fn shutdown(&mut self) {
        let _ = AsyncWriteExt::shutdown(self).await;
    }
}

impl UniqueID for TlsStream {
    fn id(&self) -> UniqueIDType {
        self.socket().id()
    }
}

impl GetSocketDigest for TlsStream {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        self.socket().get_socket_digest()
    }
}

impl GetTimingDigest for TlsStream {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl GetProxyDigest for TlsStream {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        self.socket().get_proxy_digest()
    }
}

impl pingora::protocols::Ssl for TlsStream {
    fn get_ssl_digest(&self) -> Option<Arc<SslDigest>> {
        self.digest.clone()
    }
}

impl Peek for TlsStream {}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use openssl::asn1::Asn1Time;
    use openssl::hash::MessageDigest;
    use openssl::pkey::PKey;
    use openssl::ssl::SslMethod;
    use openssl::x509::X509;
    use pingora::protocols::Ssl as _;
    use tokio::io::AsyncReadExt;
    use tokio::net::UnixStream;

    use super::*;
    use crate::net::tls::context_builder;

    /// Returns a client and a server that have done a handshake of `version`, with AES-128-GCM.
    async fn connected_pair(version: SslVersion) -> (Box<TlsStream>, Box<TlsStream>) {
        let mut context = context_builder(SslMethod::tls()).unwrap();
        context.set_max_proto_version(Some(version)).unwrap();
        context.set_cipher_list("ECDHE-ECDSA-AES128-GCM-SHA256").unwrap();
        context.set_ciphersuites("TLS_AES_128_GCM_SHA256").unwrap();
        let context = context.build();

        let key = PKey::generate_ed25519().unwrap();
        let mut certificate = X509::builder().unwrap();
        let today = Asn1Time::days_from_now(0).unwrap();
        certificate.set_not_before(&today).unwrap();
        certificate.set_not_after(&today).unwrap();
        certificate.set_pubkey(&key).unwrap();
        certificate.sign(&key, MessageDigest::null()).unwrap();

        let mut client = Ssl::new(&context).unwrap();
        client.set_connect_state();
        let mut server = Ssl::new(&context).unwrap();
        server.set_accept_state();
        server.set_certificate(&certificate.build()).unwrap();
        server.set_private_key(&key).unwrap();

        let (client_socket, server_socket) = UnixStream::pair().unwrap();
        let mut client = TlsStream::new(client, client_socket.into()).unwrap();
        let mut server = TlsStream::new(server, server_socket.into()).unwrap();
        tokio::try_join!(client.handshake(), server.handshake()).unwrap();
        (client, server)
    }

    #[tokio::test]
    async fn the_digest_spells_versions_and_ciphers_as_rustls_does() {
        for (version, version_name, cipher) in [
            (SslVersion::TLS1_2, "TLSv1_2", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
            (SslVersion::TLS1_3, "TLSv1_3", "TLS13_AES_128_GCM_SHA256"),
        ] {
            let (_client, server) = connected_pair(version).await;
            let digest = server.get_ssl_digest().unwrap();
            assert_eq!(digest.version, version_name);
            assert_eq!(digest.cipher, cipher);
        }
    }

    #[tokio::test]
    async fn a_write_that_had_to_wait_may_be_followed_by_other_bytes() {
        let (mut client, mut server) = connected_pair(SslVersion::TLS1_3).await;
        let slices = [IoSlice::new(b"head"), IoSlice::new(&[b'x'; MAX_WRITE])];
        let whole = [&*slices[0], &*slices[1]].concat();
        let mut expected = Vec::new();
        // The client is not reading yet, so the socket fills up, and the last write is cancelled.
        while let Some(written) = server.write_vectored(&slices).now_or_never() {
            expected.extend_from_slice(&whole[..written.unwrap()]);
        }
        expected.extend_from_slice(b"end");

        let finish = async {
            server.write_all(b"end").await?;
            AsyncWriteExt::shutdown(&mut server).await
        };
        let mut received = Vec::new();
        tokio::try_join!(finish, client.read_to_end(&mut received)).unwrap();
        assert!(received == expected);
    }
}
