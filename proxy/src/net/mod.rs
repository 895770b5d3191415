//! The network layer: it accepts clients' connections, and hands each request to an *app*.
//!
//! An app is a Pingora [`HttpServerApp`](pingora::apps::HttpServerApp). In a writer process, the app is
//! shmeter's reverse proxy or a user's own proxy. In a reader process, it is the admin server, which answers
//! scrapes and the HTTP API.
//!
//! Pingora's own server is not used, because that server binds its own sockets, handles signals, and sleeps
//! through a fixed grace period when it shuts down. Here the master process binds the sockets and handles the
//! signals, and a server that is shutting down ends as soon as its last connection has closed.
//!
//! A connection passes through these files in order:
//!
//! 1. `accept` takes the connection from a socket that `bind` has bound.
//! 2. `connection` does the TLS handshake, wraps the connection in a `stream::DownstreamStream`, and later
//!    closes it.
//! 3. `http1` waits for each request, reads its request line and headers with `head`, checks them with
//!    `inspect`, and calls the app.
//! 4. `http2` takes over if the client starts with HTTP/2's preface.

mod accept;
mod address;
mod bind;
mod buffer_trimmer;
mod client_limits;
mod connection;
mod connection_facts;
mod flag;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod head;
mod http1;
mod http2;
mod http2_refusals;
mod inspect;
mod keep_alive;
mod listener;
mod listening_socket;
mod pipe;
mod proxy_protocol;
mod read;
mod server;
mod socket;
mod splice;
mod stream;
pub(crate) mod tls;
mod versions;

pub(crate) use self::accept::serve;
pub(crate) use self::address::Address;
pub(crate) use self::bind::{KeepAliveProbes, SocketOptions, listen, set_options};
pub(crate) use self::buffer_trimmer::BufferTrimmer;
pub(crate) use self::client_limits::{ClientLimits, Http2Limits};
pub(crate) use self::connection_facts::ConnectionFacts;
pub(crate) use self::head::{PINGORA_MAX_HEADERS, head_length};
pub(crate) use self::inspect::parse_digits;
pub(crate) use self::keep_alive::KeepAlive;
pub(crate) use self::listener::ListenerConfig;
pub(crate) use self::pipe::Pipe;
pub(crate) use self::proxy_protocol::ProxyHeader;
pub(crate) use self::read::poll_read_up_to;
pub(crate) use self::server::{AcceptGuard, ListenerLookup, Server};
pub(crate) use self::socket::Socket;
pub(crate) use self::splice::{can_splice_to, write_spliced};
pub(crate) use self::stream::{announce_close, put_back, replace_last_chunk};
pub(crate) use self::versions::HttpVersions;
