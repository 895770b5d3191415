//! One client connection from start to finish: the TLS handshake, its requests, and an orderly close.
//!
//! A server that *drains* lets its open requests finish. A server that *stops* cuts them off.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use pingora::apps::HttpServerApp;
use pingora::protocols::{GetSocketDigest, Stream};
use shmeter_pingora::ConnectionState;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::address::Address;
use super::flag::wait_until_set;
use super::head::READ_SIZE;
use super::http1::{self, FIRST_REQUEST_GRACE};
use super::proxy_protocol;
use super::server::Server;
use super::socket::Socket;
use super::stream::DownstreamStream;
use super::tls::{self, Acceptor, Handshake, TlsFacts};

/// How long a client that has been answered may go on sending, like nginx's `lingering_time`.
const LINGER_TIME: Duration = Duration::from_secs(30);
/// How long a client that has been answered may pause between sends, like nginx's `lingering_timeout`.
const LINGER_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves every request on a newly accepted connection, and then closes the connection.
pub(super) async fn serve_connection<A>(server: Arc<Server<A>>, mut tcp: Socket)
where
    A: HttpServerApp + Send + Sync + 'static,
{
    if let Some(plugin) = &server.plugin {
        plugin.recorder().count_accepted_connection();
    }
    // The address that the client connected to decides which listener's settings apply. If no listener has
    // that address, the connection is closed.
    let Some(listener) = local_address(&tcp).and_then(&*server.find_listener) else {
        return;
    };
    // The steps that not every connection takes are boxed, which keeps their state out of every connection's future.
    if listener.has_proxy_protocol
        && !Box::pin(proxy_protocol::accept(&server, &mut tcp, listener.header_timeout)).await
    {
        return;
    }
    let (socket, tls_facts): (Stream, _) = match &listener.tls {
        Some(acceptor) => {
            match Box::pin(tls_handshake(&server, acceptor, tcp, listener.header_timeout)).await {
                Some(outcome) => outcome,
                None => return,
            }
        }
        None => (Box::new(tcp), None),
    };

    // Setting `is_aborted` makes the stream's reads and writes fail. If the stream is dropped while the
    // client may still be sending, the stream passes its socket back through `socket_with_unread_input`.
    let is_aborted = Arc::new(AtomicBool::new(false));
    let (mut stream, mut socket_with_unread_input) = DownstreamStream::new(socket, is_aborted.clone());
    stream.tls = tls_facts;
    let mut serve_and_close = pin!(async {
        http1::serve_requests(&server, stream, &listener).await;
        if let Ok(socket) = socket_with_unread_input.try_recv() {
            Box::pin(lingering_close(socket)).await;
        }
    });

    tokio::select! {
        biased;
        () = &mut serve_and_close => return,
        () = wait_until_set(&server.stopping) => {}
    }
    // Dropping an open request would leave it out of the logs and the metrics. Failing its reads and writes
    // instead lets it end like any other failed request.
    is_aborted.store(true, Relaxed);
    serve_and_close.await;
}

/// Returns the address that the client has connected to.
fn local_address(tcp: &Socket) -> Option<Address> {
    let digest = tcp.get_socket_digest()?;
    Address::of_listener(digest.local_addr()?)
}

/// Returns the encrypted connection and its facts, or `None` if the handshake fails, takes longer than
/// `time_limit`, or is still unfinished once it has run for `FIRST_REQUEST_GRACE` while the server drains.
///
/// If the client does not speak TLS, this returns the plain connection, whose request `http1` then refuses.
async fn tls_handshake<A>(
    server: &Server<A>,
    acceptor: &Acceptor,
    tcp: Socket,
    time_limit: Duration,
) -> Option<(Stream, Option<Arc<TlsFacts>>)> {
    let _reading = server.count_connection(ConnectionState::Reading);
    let drain_grace_over = async {
        wait_until_set(&server.draining).await;
        sleep(FIRST_REQUEST_GRACE).await;
    };
    let client = tcp.get_socket_digest();
    let handshake = tokio::select! {
        handshake = tls::accept(acceptor, tcp, time_limit) => handshake,
        () = drain_grace_over => return None,
    };

    let count_failure = |reason| {
        if let Some(plugin) = &server.plugin {
            plugin.recorder().count_handshake_failure(reason);
        }
    };
    match handshake {
        Handshake::Succeeded(encrypted, facts) => Some((encrypted, facts)),
        Handshake::NotTls(plain) => {
            count_failure("not_tls");
            Some((plain, None))
        }
        Handshake::NeverBegan => None,
        Handshake::Failed(error) => {
            count_failure(error.label());
            if let Some(address) = client.as_ref().and_then(|client| client.peer_addr()) {
                log::info!("the TLS handshake with client {address} has failed: {error}");
            }
            None
        }
    }
}

/// Closes a connection on which the client may still be sending, after reading and discarding what it sends.
///
/// Closing a socket that has unread input resets the connection, and the client may then lose the response.
async fn lingering_close(mut socket: Stream) {
    let discard_input = async {
        let _ = timeout(LINGER_TIMEOUT, AsyncWriteExt::shutdown(&mut socket)).await;
        let mut discarded = vec![0; READ_SIZE];
        while let Ok(Ok(1..)) = timeout(LINGER_TIMEOUT, socket.read(&mut discarded)).await {}
    };
    let _ = timeout(LINGER_TIME, discard_input).await;
}
