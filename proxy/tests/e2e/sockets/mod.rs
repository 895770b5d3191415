//! The options of `listen`, the PROXY protocol, and Unix sockets.

mod listening;
mod proxy_protocol;
mod upstreams;
