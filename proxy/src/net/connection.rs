//! One connection: waiting for a request, reading its head, and handing it to Pingora.
//!
//! Reading the head here gives it one deadline however slowly it comes, tells `reading` from
//! `waiting`, and lets a drain close idle connections without cutting a request.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use pingora::apps::HttpServerApp;
use pingora::protocols::Stream;
use pingora::protocols::http::ServerSession;
use shmeter::Flight;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::Server;
use crate::ConnectionState;

const READ_BYTES: usize = 4096;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// How long a drain still waits for a connection's first request, and for its next. A client that
/// was just active is likely to be sending one, which a close would cut; its reply says `close`.
const FIRST_GRACE: Duration = Duration::from_secs(3);
const NEXT_GRACE: Duration = Duration::from_secs(1);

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
    pub(super) async fn converse(self: Arc<Self>, mut stream: Stream) {
        let local = stream.get_socket_digest().and_then(|digest| digest.local_addr()?.as_inet().copied());
        let header_timeout = (self.header_timeout)(local);
        let (mut idle_timeout, mut grace) = (header_timeout, FIRST_GRACE);
        let (mut buffer, mut draining) = (BytesMut::new(), self.draining.clone());
        loop {
            let mut state = self.count(ConnectionState::Waiting);
            if buffer.is_empty() {
                buffer = BytesMut::with_capacity(READ_BYTES);
                let since = Instant::now();
                let dismissed = async {
                    if timeout_at(since + idle_timeout, draining.wait_for(|&draining| draining)).await.is_ok()
                    {
                        sleep_until(since + grace.min(idle_timeout)).await;
                    }
                };
                tokio::select! {
                    biased;
                    read = stream.read_buf(&mut buffer) => if !matches!(read, Ok(1..)) { return },
                    () = dismissed => return,
                }
            }

            let mut end = head_end(&mut buffer, 0);
            if end.is_none() {
                state = self.count(ConnectionState::Reading);
                let read = timeout(header_timeout, read_head(&mut stream, &mut buffer)).await;
                match read.unwrap_or(Err(Unread::Refused("408 Request Timeout"))) {
                    Ok(found) => end = Some(found),
                    Err(Unread::Refused(status)) => return refuse(stream, status).await,
                    Err(Unread::Closed) => return,
                }
            }
            let request = take_request(&mut buffer, end.unwrap_or_default());

            drop(state);
            let _writing = self.count(ConnectionState::Writing);
            let mut session = ServerSession::new_http1(stream);
            session.set_pipelined_prefix(request);
            let Some(reused) = self.app.process_new_http(session, &self.draining).await else { return };
            let settings;
            (stream, settings) = reused.consume();
            let chosen = settings.and_then(|mut settings| settings.take_user_context()?.downcast().ok());
            (KeepAlive(idle_timeout), grace) =
                (chosen.map_or(KeepAlive::DEFAULT, |chosen| *chosen), NEXT_GRACE);
        }
    }

    fn count(&self, state: ConnectionState) -> Option<Flight> {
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

/// Takes the first request. What follows its head stays if it can only be a pipelined request.
fn take_request(buffer: &mut BytesMut, head: usize) -> BytesMut {
    let mentions = |word: &[u8]| buffer[..head].windows(word.len()).any(|own| own.eq_ignore_ascii_case(word));
    if head == buffer.len()
        || mentions(b"content-length")
        || mentions(b"transfer-encoding")
        || mentions(b"upgrade")
    {
        std::mem::take(buffer)
    } else {
        buffer.split_to(head)
    }
}

async fn refuse(mut stream: Stream, status: &str) {
    let reply = format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    let linger = async {
        stream.write_all(reply.as_bytes()).await?;
        stream.flush().await?;
        AsyncWriteExt::shutdown(&mut stream).await?;
        // Closing with input unread would reset the connection, and the reply with it.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(NEXT_GRACE, linger).await;
}
