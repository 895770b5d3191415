//! Shared-memory metrics and metering for any Pingora proxy.
//!
//! A [`Plugin`] wraps your [`ProxyHttp`](pingora::proxy::ProxyHttp), and writes metrics as each request ends:
//!
//! ```
//! use pingora::prelude::*;
//! use shmeter::Metrics;
//! use shmeter_pingora::Plugin;
//! # struct MyProxy;
//! # #[async_trait::async_trait]
//! # impl ProxyHttp for MyProxy {
//! #     type CTX = ();
//! #     fn new_ctx(&self) {}
//! #     async fn upstream_peer(&self, _: &mut Session, _: &mut ()) -> Result<Box<HttpPeer>> {
//! #         Ok(Box::new(HttpPeer::new("127.0.0.1:8081", false, String::new())))
//! #     }
//! # }
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("proxy.zone");
//! # let configuration = std::sync::Arc::default();
//!
//! let metrics = Metrics::open(&path, 32 << 20)?;
//! let service = http_proxy_service(&configuration, Plugin::new(&metrics)?.wrap(MyProxy));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The example uses Pingora's `http_proxy_service`. To count open connections as well, call `into_service` on
//! the wrapped proxy instead.
//!
//! The metrics are written to the *zone*, a memory-mapped file that outlives the process. [`Embedded`] adds
//! the metrics that a [`Conf`] declares, and a *reader*: a Pingora service that answers scrapes, removes
//! expired series, and flushes counts to a store.
//!
//! # Features
//!
//! No feature is on by default. A conf that needs a missing feature is refused when it is loaded.
//!
//! | Feature | Allows |
//! |---|---|
//! | `redis` | A Redis `url` in the `store` block |
//! | `http-sink` | `sink http` in the `store` block |
//! | `push` | `push` in the `metrics` block |
//! | `tls` | `listen ... ssl` in the `metrics` block. This turns on Pingora's rustls back end. |

#![forbid(unsafe_code)]

// The modules are layers, and each may use only those above it in this list:
//
//     syntax, builtin
//     request
//     vars
//     config
//     plugin
//     admin
//     embedded
//
// The hidden modules are public only so that `shmeter-proxy`, which depends on this exact version, can build
// on them. They are not part of this crate's API, and may change in any release.
#[doc(hidden)]
pub mod admin;
#[doc(hidden)]
pub mod builtin;
#[doc(hidden)]
pub mod config;
mod embedded;
#[doc(hidden)]
pub mod plugin;
#[doc(hidden)]
pub mod request;
#[doc(hidden)]
pub mod syntax;
#[doc(hidden)]
pub mod vars;

#[doc(inline)]
pub use self::config::Conf;
pub use self::embedded::Embedded;
#[doc(inline)]
pub use self::plugin::{ConnectionState, Metered, MeteredCtx, Plugin};
#[doc(inline)]
pub use self::request::RequestInfo;
#[doc(inline)]
pub use self::syntax::ConfError;
