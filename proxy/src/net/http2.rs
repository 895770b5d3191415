//! The requests of one HTTP/2 connection. Each request runs as a task of its own.
//!
//! A connection is *idle* while it has no open request. It starts *closing* when it has been idle for too
//! long, when it reaches `keepalive_requests` or `keepalive_time`, or when the server drains before it exits.
//! The client is then sent a `GOAWAY` frame, and its open requests may finish.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use pingora::apps::HttpServerApp;
use pingora::protocols::http::ServerSession;
use pingora::protocols::http::v2::server::{H2Accept, HttpSession, default_h2_options, handshake};
use pingora::protocols::{Digest, GetProxyDigest, GetSocketDigest, Ssl};
use shmeter_pingora::ConnectionState;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::connection_facts::{ConnectionFacts, SharedFacts};
use super::flag::wait_until_set;
use super::http2_refusals::{self, MAX_DECODED_HEAD_SIZE};
use super::inspect;
use super::listener::ListenerConfig;
use super::server::Server;
use super::stream::DownstreamStream;
use super::tls::TlsFacts;

/// The first part of the preface with which a client starts HTTP/2. This part looks like an HTTP/1 request's
/// head.
pub(super) const PREFACE_HEAD: &[u8] = b"PRI * HTTP/2.0\r\n\r\n";

/// How many bytes of one request's body may be in flight. This bounds both memory and the speed of an upload.
const STREAM_WINDOW: u32 = 256 << 10;
/// The default of `http2_max_concurrent_streams`.
const DEFAULT_MAX_STREAMS: u32 = 100;
/// The largest window that HTTP/2 allows.
const MAX_WINDOW: u32 = (1 << 31) - 1;
/// A connection is dropped once the client has sent this many malformed requests.
const MAX_MALFORMED_REQUESTS: u32 = 32;
/// The least time that an idle connection is kept after its `GOAWAY`, so that the client can react to it.
/// This is also the minimum for `http2_idle_timeout`.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a closing connection is kept after its last request's task has ended, because the response may
/// still be on its way to a slow client.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves the connection's requests, and returns when the connection has closed and every request has ended.
pub(super) async fn serve_requests<A>(
    server: &Server<A>,
    stream: Box<DownstreamStream>,
    listener: &ListenerConfig,
) where
    A: HttpServerApp + Send + Sync + 'static,
{
    // A digest is Pingora's summary of a connection, here its TLS details and its addresses.
    let digest = Arc::new(Digest {
        ssl_digest: stream.get_ssl_digest(),
        socket_digest: stream.get_socket_digest(),
        proxy_digest: stream.get_proxy_digest(),
        ..Digest::default()
    });
    let mut facts = stream.facts;
    let tls = stream.tls.clone();
    let max_streams = listener.http2_limits.max_streams.unwrap_or(DEFAULT_MAX_STREAMS);
    let mut options = default_h2_options();
    options.max_header_list_size(MAX_DECODED_HEAD_SIZE);
    options.max_concurrent_streams(max_streams);
    options.initial_window_size(STREAM_WINDOW);
    // The window of a whole connection has room for every request's, so that uploads which an upstream is slow
    // to take cannot hold up the rest.
    options.initial_connection_window_size(max_streams.saturating_mul(STREAM_WINDOW).min(MAX_WINDOW));

    // The gauge of connections counts this connection as `Waiting` while it is idle, and as `Writing` while
    // it has an open request. Replacing the guard changes the state.
    let mut state_guard = server.count_connection(ConnectionState::Waiting);
    let Ok(Ok(mut connection)) = timeout(listener.header_timeout, handshake(stream, Some(options))).await
    else {
        return;
    };

    let mut requests = JoinSet::new();
    let mut drain_began = pin!(wait_until_set(&server.draining).fuse());
    let mut deadlines = Deadlines::new(Instant::now(), listener.header_timeout);
    let mut is_closing = false;
    let mut malformed_requests = 0;
    while malformed_requests < MAX_MALFORMED_REQUESTS {
        let was_idle = requests.is_empty();
        let was_closing = is_closing;
        tokio::select! {
            biased;
            Some(_) = requests.join_next() => {}
            () = &mut drain_began, if !is_closing => is_closing = true,
            // Waiting for the next request also drives the reads and writes of the open requests.
            accepted = HttpSession::from_h2_conn(&mut connection, digest.clone()) => match accepted {
                Ok(Some(H2Accept::Session(mut session))) => {
                    inspect::mark_if_refused(session.req_header_mut());
                    spawn_request(server, ServerSession::new_http2(session), &mut facts, &tls, &mut requests);
                    is_closing |= listener.http2_limits.client.is_used_up(&facts);
                }
                Ok(Some(H2Accept::Rejected)) => {
                    malformed_requests += 1;
                    if let Some(session) = http2_refusals::rejected_request(&digest) {
                        spawn_request(server, session, &mut facts, &tls, &mut requests);
                    }
                }
                Ok(None) | Err(_) => break,
            },
            () = sleep_until(deadlines.idle), if was_idle => {
                if is_closing {
                    break;
                }
                is_closing = true;
            }
        }

        let began_closing = is_closing && !was_closing;
        let idleness_changed = requests.is_empty() != was_idle;
        if began_closing {
            connection.graceful_shutdown();
        }
        if idleness_changed {
            let state = if was_idle { ConnectionState::Writing } else { ConnectionState::Waiting };
            state_guard = server.count_connection(state);
        }
        if began_closing || idleness_changed {
            let now = Instant::now();
            if !was_idle {
                deadlines.allow_for_delivery(now);
            }
            if is_closing {
                deadlines.restart_for_closing(now);
            } else {
                deadlines.restart(now, listener.http2_idle_timeout);
            }
        }
    }

    // Dropping the connection makes the open requests fail. Waiting for their tasks lets them be logged and
    // counted.
    drop(connection);
    drop(state_guard);
    while requests.join_next().await.is_some() {}
}

/// Adds a task to `requests` in which the server's app answers one request.
fn spawn_request<A>(
    server: &Server<A>,
    session: ServerSession,
    facts: &mut ConnectionFacts,
    tls: &Option<Arc<TlsFacts>>,
    requests: &mut JoinSet<()>,
) where
    A: HttpServerApp + Send + Sync + 'static,
{
    let app = server.app.clone();
    let draining = server.draining.clone();
    facts.request_count += 1;
    let shared = SharedFacts { connection: *facts, tls: tls.clone() };
    // The session is large, and spawning copies the task's state several times.
    let session = Box::new(session);
    requests.spawn(shared.lend_to(async move {
        app.process_new_http(*session, &draining).await;
    }));
}

/// The times that decide how long an idle connection is kept.
struct Deadlines {
    /// When an idle connection starts closing or, if it is closing already, is dropped.
    idle: Instant,
    /// Until when an earlier response may still be on its way to the client.
    delivery: Instant,
}

impl Deadlines {
    fn new(now: Instant, first_request_timeout: Duration) -> Deadlines {
        Deadlines { idle: now + first_request_timeout, delivery: now }
    }

    /// Notes that a request was open until `now`, so that its response has time to arrive.
    fn allow_for_delivery(&mut self, now: Instant) {
        self.delivery = now + DELIVERY_TIMEOUT;
    }

    /// Starts the idle timeout afresh, for a connection that is not closing.
    fn restart(&mut self, now: Instant, idle_timeout: Duration) {
        self.idle = now + idle_timeout.max(GOAWAY_TIMEOUT);
    }

    /// Gives a closing connection time to answer the `GOAWAY`, and to receive its last response.
    fn restart_for_closing(&mut self, now: Instant) {
        self.idle = self.delivery.max(now + GOAWAY_TIMEOUT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn the_idle_timeout_has_a_minimum() {
        let now = Instant::now();
        let mut deadlines = Deadlines::new(now, MINUTE);
        deadlines.restart(now, Duration::ZERO);
        assert_eq!(deadlines.idle, now + GOAWAY_TIMEOUT);
        deadlines.restart(now, MINUTE);
        assert_eq!(deadlines.idle, now + MINUTE);
    }

    #[test]
    fn a_closing_connection_waits_longer_only_after_a_recent_response() {
        let start = Instant::now();
        let mut deadlines = Deadlines::new(start, MINUTE);
        deadlines.restart_for_closing(start);
        assert_eq!(deadlines.idle, start + GOAWAY_TIMEOUT);

        deadlines.allow_for_delivery(start);
        deadlines.restart_for_closing(start);
        assert_eq!(deadlines.idle, start + DELIVERY_TIMEOUT);

        deadlines.restart_for_closing(start + MINUTE);
        assert_eq!(deadlines.idle, start + MINUTE + GOAWAY_TIMEOUT);
    }
}
