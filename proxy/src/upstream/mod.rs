//! Passing a request to an upstream server, and getting its response.
//!
//! An upstream is a named group of servers, and a peer is one address of one of those servers. [`forward`] is
//! the entry point. It asks the upstream's [`LoadBalancer`] for a peer, sends the request over HTTP/1 or
//! HTTP/2, tries other peers on failure, and returns a response whose body streams from the peer. Its callers
//! cannot tell which protocol or connection was used.
//!
//! ```text
//! forward, retry   trying peers in turn
//! request_body     streaming, buffering or replacing the request's body
//! request_editor   letting a module change the whole request first
//! blame            deciding whether a failure is the peer's fault
//! balancer, peer   choosing a peer that is available, by `round_robin`, `hash` or another of the `methods`
//! health           when a peer is out of use, which all writers share through `health_table`
//! attempt          connecting to one peer, and sending the request
//! exchange, body   relaying both bodies at once
//! direct           one request on one HTTP/1 connection, if its response has an `ordinary_head`
//! http1, http2     any other request on one connection
//! connect, tls     opening a connection
//! client, pool     a thread's idle connections
//! dns              looking up a host that a request has named
//! http2_pool       which requests share an HTTP/2 connection
//! ```
//!
//! [`UpstreamService`] does the work that belongs to no request: health checks, keeping the gauge of
//! each peer up to date, and resolving host names again.

mod attempt;
mod balancer;
mod blame;
mod body;
mod body_file;
mod client;
mod conf;
mod connect;
mod direct;
mod dns;
mod exchange;
mod forward;
mod hash;
mod header_edits;
mod health;
mod health_check;
mod health_table;
mod http1;
mod http2;
mod http2_pool;
mod load;
mod methods;
mod options;
mod ordinary_head;
mod peer;
mod pool;
mod probe;
mod request_body;
mod request_editor;
mod request_framing;
mod request_head;
mod request_shape;
mod resolver;
mod response_head;
mod retry;
mod retry_policy;
mod reuse;
mod round_robin;
mod series;
mod service;
mod stream;
mod tls;
mod whole_body;

pub(crate) use self::balancer::LoadBalancer;
pub(crate) use self::body_file::{BodyFile, BodyFileMode};
pub(crate) use self::conf::{
    BalancingMethod, HashConf, HealthCheckConf, MAX_PEERS, PeerPolicy, ServerConf, UpstreamConf,
};
pub(crate) use self::connect::{ConnectOptions, Protocol, parse_source_address};
#[cfg(any(test, fuzzing))]
pub(crate) use self::dns::fuzzing as dns_fuzzing;
pub(crate) use self::dns::{NameServers, Resolver};
pub(crate) use self::forward::forward;
pub(crate) use self::health_check::HealthCheck;
pub(crate) use self::options::{Buffering, ForwardOptions, HeadEditor, RequestOptions, Route};
pub(crate) use self::request_body::{MAX_READ_AHEAD_IN_MEMORY, kept_body, read_ahead};
pub(crate) use self::request_editor::{RequestEdit, RequestEditor, SharedRequestEditor};
pub(crate) use self::retry_policy::RetryConditions;
pub(crate) use self::reuse::ReuseLimits;
pub(crate) use self::service::UpstreamService;
pub(crate) use self::tls::{TlsConnector, TlsOptions, TrustedRoots};
pub(crate) use self::whole_body::{WholeBody, WholeBodyReader, WholeBodyWriter};
