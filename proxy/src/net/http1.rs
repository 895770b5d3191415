//! The HTTP/1 requests of one connection: waiting for each, reading its head, and handing it to the *app*,
//! the Pingora `HttpServerApp` that answers requests.
//!
//! The *head* is the request line and the headers. Pingora could read the head itself, but reading it here
//! has four benefits:
//!
//! - The whole head has one deadline, however slowly its bytes arrive.
//! - The gauge of connections can tell an idle connection (`waiting`) from one with a partial head
//!   (`reading`).
//! - A *drain*, which lets open requests finish before the process exits, can close the idle connections
//!   without cutting a request off.
//! - A head that is refused still reaches the app, to be answered, logged and counted. See `inspect.rs`.
//!
//! Every connection starts here. One that opens with HTTP/2's preface is passed on to `http2.rs`.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::{FusedFuture, FutureExt};
use pingora::apps::{HttpPersistentSettings, HttpServerApp, ReusedHttpStream};
use pingora::protocols::http::ServerSession;
use pingora::protocols::{Ssl, Stream};
use shmeter_pingora::ConnectionState;
use tokio::sync::watch;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::flag::wait_until_set;
use super::head::{self, HeadError, READ_SIZE};
use super::http2;
use super::inspect;
use super::keep_alive::KeepAlive;
use super::listener::ListenerConfig;
use super::read::poll_read_up_to;
use super::server::Server;
use super::stream::DownstreamStream;
use super::versions::HttpVersions;

/// How long a new connection may be idle during a drain. Its first request is probably on the way.
pub(super) const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(3);
/// How long a connection may be idle after a response, during a drain.
///
/// A client that was just active is likely to be sending another request, which a close would cut off. The
/// response to that request says `Connection: close`, so the client then knows to send no more.
const NEXT_REQUEST_GRACE: Duration = Duration::from_secs(1);

/// How long a connection may stay idle. Both limits count from when the connection became idle.
struct IdleLimits {
    timeout: Duration,
    /// A second limit for when the server is draining. The shorter of the two limits then applies.
    drain_grace: Duration,
}

/// How the wait for a request has ended.
#[derive(PartialEq, Eq)]
enum WaitOutcome {
    /// The buffer holds at least the first byte of a request.
    RequestBegan,
    /// The client has left, or has been idle for too long.
    Close,
}

/// Serves one request after another, and returns when the connection is to be closed.
pub(super) async fn serve_requests<A>(
    server: &Server<A>,
    mut stream: Box<DownstreamStream>,
    listener: &ListenerConfig,
) where
    A: HttpServerApp + Send + Sync + 'static,
{
    let mut limits = IdleLimits { timeout: listener.header_timeout, drain_grace: FIRST_REQUEST_GRACE };
    // `drain_began` and `idle_timer` are made once for the connection, because making them for each request
    // would cost more.
    let mut drain_began = pin!(wait_until_set(&server.draining).fuse());
    let mut idle_timer = pin!(sleep(limits.timeout));
    // As in nginx, a client that has skipped the handshake at a TLS address has its request read and refused.
    let lacks_tls = listener.tls.is_some() && stream.get_ssl_digest().is_none();
    stream.facts.lacks_tls = lacks_tls;
    // With TLS, the server that the client has named may have HTTP/2 even if the default server does not.
    let has_agreed_on_http2 = stream.tls.as_ref().is_some_and(|tls| *tls.protocol == *b"h2");
    let allows_http2 =
        has_agreed_on_http2 || (listener.versions == HttpVersions::Http1AndHttp2 && !lacks_tls);

    loop {
        // The gauge of connections counts this connection in the given state until the guard is dropped.
        let mut state_guard = server.count_connection(ConnectionState::Waiting);
        let Ok((socket, buffer)) = stream.socket_and_buffer() else {
            return;
        };
        let outcome = wait_for_request(
            socket,
            buffer,
            &limits,
            idle_timer.as_mut(),
            drain_began.as_mut(),
            &server.stopping,
        )
        .await;
        if outcome == WaitOutcome::Close {
            return;
        }

        // The 0 is the offset at which the search for the end of the head starts.
        let head_length = match head::head_length(buffer, 0) {
            Some(length) => Ok(length),
            None => {
                state_guard = server.count_connection(ConnectionState::Reading);
                let read = timeout(listener.header_timeout, head::read_rest_of_head(socket, buffer)).await;
                read.unwrap_or(Err(HeadError::TimedOut))
            }
        };
        if allows_http2 && buffer.starts_with(http2::PREFACE_HEAD) {
            drop(state_guard);
            // For HTTP/1, the stream lets Pingora read only one request at a time. HTTP/2 needs every byte.
            stream.begin_http2(server.plugin.as_ref().map(|plugin| plugin.recorder().clone()));
            // Boxing keeps HTTP/2's state out of the future of every HTTP/1 connection.
            Box::pin(http2::serve_requests(server, stream, listener)).await;
            return;
        }

        // If the head could not be read to its end, the part that arrived is still worth logging.
        let length = head_length.unwrap_or(buffer.len());
        let head = take_head(buffer, length);
        drop(state_guard);
        let _writing = server.count_connection(ConnectionState::Writing);
        let head_error = head_length.err().or(lacks_tls.then_some(HeadError::NotEncrypted));
        let serve = match new_session(stream, head, head_error) {
            Some(session) => server.app.process_new_http(session, &server.draining),
            None => return,
        };
        let Some(reused) = serve.await else {
            return;
        };
        let Some((returned_stream, KeepAlive(idle_timeout))) = take_back_stream(reused) else {
            return;
        };
        stream = returned_stream;
        limits = IdleLimits { timeout: idle_timeout, drain_grace: NEXT_REQUEST_GRACE };
    }
}

/// Reads from an idle connection until `buffer` starts with a request. A pipelined request may be there
/// already.
///
/// `stopping` is true if the drain has become a *stop*, which waits for no request. An idle connection then
/// gets no grace period.
async fn wait_for_request(
    socket: &mut Stream,
    buffer: &mut BytesMut,
    limits: &IdleLimits,
    mut idle_timer: Pin<&mut Sleep>,
    mut drain_began: Pin<&mut impl FusedFuture<Output = ()>>,
    stopping: &watch::Receiver<bool>,
) -> WaitOutcome {
    let idle_since = Instant::now();
    loop {
        head::skip_blank_lines(buffer);
        if !buffer.is_empty() {
            return WaitOutcome::RequestBegan;
        }

        // `is_terminated` is true once the future has completed, which means that the drain has begun.
        let max_idle = if !drain_began.is_terminated() {
            limits.timeout
        } else if *stopping.borrow() {
            Duration::ZERO
        } else {
            limits.drain_grace.min(limits.timeout)
        };
        let deadline = idle_since + max_idle;
        // Resetting the timer for each request costs more than letting it fire too early now and then. So a
        // timer that is set for an earlier deadline is left alone.
        if idle_timer.is_elapsed() || deadline < idle_timer.deadline() {
            idle_timer.as_mut().reset(deadline);
        }

        // The buffer is empty, and replacing it frees its memory, which an idle connection should not keep.
        *buffer = BytesMut::new();
        tokio::select! {
            biased;
            read = poll_fn(|context| poll_read_up_to::<READ_SIZE>(socket, context)) => match read {
                Ok(received) if !received.is_empty() => *buffer = received,
                _ => return WaitOutcome::Close,
            },
            // The next iteration of the loop shortens the deadline.
            () = &mut drain_began => {}
            () = &mut idle_timer => {
                let fired_too_early = idle_timer.deadline() < deadline;
                if !fired_too_early {
                    return WaitOutcome::Close;
                }
            }
        }
    }
}

/// Removes the first `length` bytes from `buffer`, and returns them.
fn take_head(buffer: &mut BytesMut, length: usize) -> BytesMut {
    // Most reads bring a head and nothing else, and taking the whole buffer costs less than splitting it.
    if length == buffer.len() { std::mem::take(buffer) } else { buffer.split_to(length) }
}

/// Creates the Pingora session for one request, which reads the body from `stream`. `head` is the request's
/// whole head, unless `read_error` says why only a part of it could be read, or why it is refused unseen.
#[inline]
fn new_session(
    mut stream: Box<DownstreamStream>,
    head: BytesMut,
    read_error: Option<HeadError>,
) -> Option<ServerSession> {
    if read_error.is_none()
        && let Some(body_length) = inspect::check_ordinary(&head)
    {
        stream.begin_request(body_length);
        let mut session = ServerSession::new_http1(stream);
        // Pingora parses these bytes before it reads any from the stream.
        session.set_pipelined_prefix(head);
        return Some(session);
    }
    let (prepared_head, body_length) = inspect::prepare(&head, read_error).ok()?;
    stream.begin_request(body_length);
    let mut session = ServerSession::new_http1(stream);
    prepared_head.attach_to(&mut session);
    Some(session)
}

/// Recovers the connection from an app that has finished a request, with the idle timeout that the app has
/// chosen.
///
/// Returns `None` if the connection cannot take another request.
fn take_back_stream(reused: ReusedHttpStream) -> Option<(Box<DownstreamStream>, KeepAlive)> {
    let (stream, settings) = reused.consume();
    let Ok(mut stream) = stream.into_any().downcast::<DownstreamStream>() else {
        return None;
    };
    // If Pingora has read a shorter body than the head announced, the rest of the body would be mistaken for
    // the next request.
    if stream.has_unread_body() {
        return None;
    }
    stream.end_request();
    Some((stream, chosen_keep_alive(settings).unwrap_or(KeepAlive::DEFAULT)))
}

/// Returns the [`KeepAlive`] that the app has stored in `settings`, if any.
fn chosen_keep_alive(settings: Option<HttpPersistentSettings>) -> Option<KeepAlive> {
    let context = settings?.take_user_context()?;
    context.downcast_ref::<KeepAlive>().copied()
}
