//! Shared-memory metrics for Pingora proxies, and a reverse proxy built on them.
//!
//! A [`Plugin`] wraps any [`ProxyHttp`](pingora::proxy::ProxyHttp), and writes its metrics as each
//! request ends:
//!
//! ```
//! use pingora::prelude::*;
//! use shmeter::Metrics;
//! use shmeter_proxy::Plugin;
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
//! [`Embedded`] adds what a [`Conf`] declares, and a reader to serve it. [`Program`] runs a proxy in
//! several processes under shmeter's master, and [`main`] is the `shmeter` program itself.

#![forbid(unsafe_code)]

mod admin;
mod builtin;
mod cli;
mod conf;
mod embedded;
mod net;
mod plugin;
mod process;
mod program;
mod reverse;
mod vars;

pub use conf::{Conf, ConfError};
pub use embedded::Embedded;
pub use plugin::{ConnectionState, Metered, MeteredCtx, Plugin, RequestInfo};
pub use program::{Program, main};

/// The former name of [`RequestInfo`].
#[deprecated(note = "renamed to `RequestInfo`")]
pub type Trace = RequestInfo;

/// What stops a command, worded for the person who ran it.
type Failure = Box<dyn std::error::Error + Send + Sync>;

const VERSION: &str = env!("CARGO_PKG_VERSION");
