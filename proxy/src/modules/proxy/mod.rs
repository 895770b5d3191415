//! `proxy_pass`, `grpc_pass`, `upstream`, and the `proxy_*` and `grpc_*` directives: passing requests to upstream
//! servers.
//!
//! This module reads the directives, and decides how to rewrite a request's path and query, and a response's
//! head. The [`upstream`](crate::upstream) layer does the balancing, the connecting and the relaying.

mod accel_redirect;
mod cookies;
mod dynamic_url;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzzing;
mod handler;
mod pass;
mod redirects;
mod resolver;
mod response;
mod settings;
mod substitution;
mod upstreams;
mod url;
mod variables;

pub(super) use self::settings::Proxy;
