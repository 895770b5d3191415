//! The network layer: it accepts clients' connections, and hands each request to an *app*.
//!
//! An app is a Pingora [`HttpServerApp`](pingora::apps::HttpServerApp). A writer process serves the reverse
//! proxy's pipeline or a user's own proxy with this layer, and a reader process serves the admin server with
//! it.
//!
//! Pingora's own server is not used, because that server binds its own sockets, handles signals, and sleeps
//! through a fixed grace period when it shuts down. Here the master process binds the sockets and handles the
//! signals, and a server ends as soon as its last connection has closed.
//!
//! A connection passes through these files in order:
//!
//! 1. `accept` takes the connection from a socket that `listener` has bound.
//! 2. `connection` does the TLS handshake, wraps the connection in a `stream::DownstreamStream`, and later
//!    closes it.
//! 3. `http1` waits for each request, reads the request's head with `head`, and calls the app.
//! 4. `http2` takes over if the client starts with HTTP/2's preface.

mod accept;
mod connection;
mod head;
mod http1;
mod http2;
mod keep_alive;
mod listener;
mod server;
mod stream;
pub(crate) mod tls;

pub(crate) use self::accept::serve;
pub(crate) use self::keep_alive::KeepAlive;
pub(crate) use self::listener::{HttpVersions, ListenerConfig, listen};
pub(crate) use self::server::{AcceptGuard, ListenerLookup, Server};
