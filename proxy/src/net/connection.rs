//! One connection: waiting for a request, reading its head, and handing it to Pingora.
//!
//! Reading the head here gives it one deadline however slowly it comes, tells `reading` from
//! `waiting`, and lets a drain close idle connections without cutting a request.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use futures_util::future::{FusedFuture, FutureExt};
use pingora::apps::HttpServerApp;
use pingora::listeners::tls::Acceptor;
use pingora::protocols::http::ServerSession;
use pingora::protocols::{GetSocketDigest, Stream, l4};
use shmeter::InFlightGuard;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use super::http2::PREFACE;
use super::wire::Wire;
use super::{Door, Server};
use shmeter_pingora::ConnectionState;

const READ_BYTES: usize = 4096;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// How long a drain still waits for a connection's first request, and for its next. A client that
/// was just active is likely to be sending one, which a close would cut; its reply says `close`.
const FIRST_GRACE: Duration = Duration::from_secs(3);
const NEXT_GRACE: Duration = Duration::from_secs(1);

/// How long a client that has been answered may go on sending, and may pause in that.
const LINGER: Duration = Duration::from_secs(30);
const LINGER_PAUSE: Duration = Duration::from_secs(1);

/// How long a connection may be idle. An app leaves one as its connection context to set it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct KeepAlive(pub(crate) Duration);

impl KeepAlive {
    pub(crate) const DEFAULT: KeepAlive = KeepAlive(Duration::from_secs(75));
}

enum Unread {
    Closed,
    Refused(&'static str),
}

impl<A: HttpServerApp + Send + Sync + 'static> Server<A> {
    pub(super) async fn converse(self: Arc<Self>, stream: l4::stream::Stream) {
        let local = stream.get_socket_digest().and_then(|digest| digest.local_addr()?.as_inet().copied());
        let Some(door) = local.and_then(&*self.doors) else { return };
        let stream: Stream = match &door.tls {
            Some(tls) => {
                let Some(stream) = self.shake_hands(tls, stream, door.header_timeout).await else { return };
                stream
            }
            None => Box::new(stream),
        };
        let (cut, mut stopping) = (Arc::new(AtomicBool::new(false)), self.stopping.clone());
        let (wire, mut unread) = Wire::new(stream, cut.clone());
        let mut serve = std::pin::pin!(async {
            self.serve_requests(wire, &door).await;
            if let Ok(stream) = unread.try_recv() {
                linger(stream).await;
            }
        });
        // Failing an open request's reads and writes lets it end as others do, and be counted.
        if tokio::select! { biased; () = &mut serve => false, _ = stopping.wait_for(|&stopping| stopping) => true }
        {
            cut.store(true, Relaxed);
            serve.await;
        }
    }

    async fn shake_hands(
        &self,
        tls: &Acceptor,
        stream: l4::stream::Stream,
        patience: Duration,
    ) -> Option<Stream> {
        let (_reading, mut draining) = (self.count(ConnectionState::Reading), self.draining.clone());
        let dismissed = async {
            let _ = draining.wait_for(|&draining| draining).await;
            tokio::time::sleep(FIRST_GRACE).await;
        };
        tokio::select! {
            // A handshake's state is large, and would otherwise be part of every connection's.
            shaken = timeout(patience, Box::pin(tls.tls_handshake(stream))) => Some(Box::new(shaken.ok()?.ok()?)),
            () = dismissed => None,
        }
    }

    /// Returns when the connection is to be closed.
    async fn serve_requests(&self, mut wire: Box<Wire>, door: &Door) -> Option<Infallible> {
        let header_timeout = door.header_timeout;
        let (mut idle_timeout, mut grace) = (header_timeout, FIRST_GRACE);
        let mut draining = self.draining.clone();
        let mut drained = std::pin::pin!(draining.wait_for(|&draining| draining).map(drop).fuse());
        // Setting a timer for each request costs more than one that now and then rings too early.
        let mut alarm = std::pin::pin!(sleep(idle_timeout));
        loop {
            let mut state = self.count(ConnectionState::Waiting);
            let since = Instant::now();
            let (stream, buffer) = wire.parts().ok()?;
            let mut end = head_end(buffer, 0);
            while buffer.is_empty() {
                let patience = match drained.is_terminated() {
                    false => idle_timeout,
                    true if *self.stopping.borrow() => Duration::ZERO,
                    true => grace.min(idle_timeout),
                };
                if alarm.is_elapsed() || since + patience < alarm.deadline() {
                    alarm.as_mut().reset(since + patience);
                }
                buffer.reserve(READ_BYTES);
                tokio::select! {
                    biased;
                    read = stream.read_buf(buffer) => if !matches!(read, Ok(1..)) { return None },
                    () = &mut drained => {}
                    () = &mut alarm => if alarm.deadline() >= since + patience { return None },
                };
                end = head_end(buffer, 0);
            }

            if end.is_none() {
                state = self.count(ConnectionState::Reading);
                let read = timeout(header_timeout, read_head(stream, buffer)).await;
                match read.unwrap_or(Err(Unread::Refused("408 Request Timeout"))) {
                    Ok(found) => end = Some(found),
                    Err(Unread::Refused(status)) => return refuse(stream, status).await,
                    Err(Unread::Closed) => return None,
                }
            }
            if door.has_http2 && buffer.starts_with(PREFACE) {
                drop(state);
                wire.allowance = None;
                Box::pin(self.serve_http2(wire, door)).await;
                return None;
            }
            // A copy leaves the buffer free for the next request, while this one's headers refer to it.
            let head = BytesMut::from(&buffer[..end?]);
            buffer.advance(head.len());
            (wire.allowance, wire.expects_head) = (body_length(&head), true);

            drop(state);
            let _writing = self.count(ConnectionState::Writing);
            let mut session = ServerSession::new_http1(wire);
            session.set_pipelined_prefix(head);
            let (stream, settings) = self.app.process_new_http(session, &self.draining).await?.consume();
            // Had Pingora seen a shorter body than was announced, the rest would pass for a request.
            wire =
                stream.into_any().downcast::<Wire>().ok().filter(|wire| wire.allowance.unwrap_or(0) == 0)?;
            wire.allowance = Some(0);
            let chosen = settings.and_then(|mut settings| settings.take_user_context()?.downcast().ok());
            (KeepAlive(idle_timeout), grace) =
                (chosen.map_or(KeepAlive::DEFAULT, |chosen| *chosen), NEXT_GRACE);
        }
    }

    pub(super) fn count(&self, state: ConnectionState) -> Option<InFlightGuard> {
        self.plugin.as_ref().map(|plugin| plugin.connection(state))
    }
}

async fn read_head(stream: &mut Stream, buffer: &mut BytesMut) -> Result<usize, Unread> {
    loop {
        let searched = buffer.len();
        if searched > MAX_HEAD_BYTES {
            return Err(Unread::Refused("431 Request Header Fields Too Large"));
        } else if buffer.first().is_some_and(|first| !first.is_ascii_graphic()) {
            return Err(Unread::Refused("400 Bad Request"));
        }
        buffer.reserve(READ_BYTES);
        if !matches!(stream.read_buf(&mut (&mut *buffer).limit(READ_BYTES)).await, Ok(1..)) {
            return Err(Unread::Closed);
        }
        if let Some(end) = head_end(buffer, searched.saturating_sub(2)) {
            return Ok(end);
        }
    }
}

/// Drops blank lines before the head, and finds the end of the one after it.
fn head_end(buffer: &mut BytesMut, from: usize) -> Option<usize> {
    buffer.advance(buffer.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
    memchr::memchr_iter(b'\n', buffer.get(from..)?).map(|at| from + at + 1).find_map(|line| {
        match buffer[line..] {
            [b'\n', ..] => Some(line + 1),
            [b'\r', b'\n', ..] => Some(line + 2),
            _ => None,
        }
    })
}

/// `None` unless a head plainly says how long its body is, and that nothing else follows it.
fn body_length(head: &[u8]) -> Option<u64> {
    let mut length = None;
    for line in memchr::memchr_iter(b'\n', head).map(|end| &head[end + 1..]) {
        let after =
            |name: &[u8]| line.split_at_checked(name.len()).filter(|(own, _)| own.eq_ignore_ascii_case(name));
        if let Some((_, rest)) = after(b"content-length:") {
            let value = std::str::from_utf8(rest[..memchr::memchr(b'\n', rest)?].trim_ascii()).ok()?;
            length = Some(value.parse().ok().filter(|_| length.is_none())?);
        } else if after(b"transfer-encoding:").or(after(b"upgrade:")).is_some() {
            return None;
        }
    }
    length.or(Some(0))
}

async fn refuse(stream: &mut Stream, status: &str) -> Option<Infallible> {
    let reply = format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    let _ = timeout(LINGER_PAUSE, stream.write_all(reply.as_bytes())).await;
    None
}

/// Reads what a client is still sending. Closing now would reset the connection, and the reply with it.
async fn linger(mut stream: Stream) {
    let discard = async {
        let _ = timeout(LINGER_PAUSE, AsyncWriteExt::shutdown(&mut stream)).await;
        let mut space = vec![0; READ_BYTES];
        while let Ok(Ok(1..)) = timeout(LINGER_PAUSE, stream.read(&mut space)).await {}
    };
    let _ = timeout(LINGER, discard).await;
}
