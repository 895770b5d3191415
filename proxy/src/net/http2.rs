//! One HTTP/2 connection, whose requests each run as a task.

use std::sync::Arc;
use std::time::Duration;

use pingora::apps::HttpServerApp;
use pingora::protocols::http::ServerSession;
use pingora::protocols::http::v2::server::{H2Accept, HttpSession, default_h2_options, handshake};
use pingora::protocols::{Digest, GetSocketDigest, Ssl};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::Server;
use super::server::Door;
use super::wire::Wire;
use shmeter_pingora::ConnectionState;

/// How a client starts HTTP/2, as far as it looks like the head of a request.
pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\n";
/// How much of a body may be on its way, which bounds both a connection's memory and an upload's speed.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 2 << 20;
const MAX_MALFORMED: u32 = 32;
/// How long an idle client has to answer when it is told to go.
const FAREWELL: Duration = Duration::from_secs(1);
/// How long a response that has ended may still be on its way to a slow client.
const DELIVERY: Duration = Duration::from_secs(30);

impl<A: HttpServerApp + Send + Sync + 'static> Server<A> {
    pub(super) async fn serve_http2(&self, wire: Box<Wire>, door: &Door) {
        let digest = Digest {
            ssl_digest: wire.get_ssl_digest(),
            socket_digest: wire.get_socket_digest(),
            ..Digest::default()
        };
        let (digest, mut options) = (Arc::new(digest), default_h2_options());
        options.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        let mut state = self.count(ConnectionState::Waiting);
        let Ok(Ok(mut connection)) = timeout(door.header_timeout, handshake(wire, Some(options))).await
        else {
            return;
        };

        let (mut requests, mut draining) = (JoinSet::new(), self.draining.clone());
        let (mut idle_until, mut is_closing, mut malformed) =
            (Instant::now() + door.header_timeout, false, 0);
        let mut delivered = Instant::now();
        while malformed < MAX_MALFORMED {
            let (was_idle, was_closing) = (requests.is_empty(), is_closing);
            tokio::select! {
                biased;
                Some(_) = requests.join_next() => {}
                _ = draining.wait_for(|&draining| draining), if !is_closing => is_closing = true,
                accepted = HttpSession::from_h2_conn(&mut connection, digest.clone()) => match accepted {
                    Ok(Some(H2Accept::Session(session))) => {
                        let (app, draining) = (self.app.clone(), self.draining.clone());
                        requests.spawn(async move { drop(app.process_new_http(ServerSession::new_http2(session), &draining).await) });
                    }
                    Ok(Some(H2Accept::Rejected)) => malformed += 1,
                    Ok(None) | Err(_) => break,
                },
                () = sleep_until(idle_until), if was_idle => match is_closing {
                    true => break,
                    false => is_closing = true,
                },
            }
            if is_closing != was_closing {
                connection.graceful_shutdown();
            }
            if requests.is_empty() != was_idle {
                state =
                    self.count(if was_idle { ConnectionState::Writing } else { ConnectionState::Waiting });
            }
            if (requests.is_empty(), is_closing) != (was_idle, was_closing) {
                let now = Instant::now();
                delivered = if was_idle { delivered } else { now + DELIVERY };
                idle_until = if is_closing {
                    delivered.max(now + FAREWELL)
                } else {
                    now + door.idle_timeout.max(FAREWELL)
                };
            }
        }
        // Open requests then fail, and so are counted.
        drop((connection, state));
        while requests.join_next().await.is_some() {}
    }
}
