//! `proxy_pass`, `grpc_pass`, `upstream` and the `proxy_*` directives: passing requests to upstream servers.
//!
//! This module reads the directives, and decides how to rewrite a request's path and query, and a response's
//! head. The [`upstream`](crate::upstream) layer does the balancing, the connecting and the relaying.

mod handler;
mod pass;
mod settings;
mod upstreams;

pub(super) use self::settings::Proxy;
