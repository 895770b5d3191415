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
//! [`Plugin::from_conf`] adds the metrics that a [`Conf`] declares, and [`main`] is the whole
//! `shmeter` program.

#![forbid(unsafe_code)]

mod builtin;
mod cli;
mod conf;
mod net;
mod plugin;
mod process;
mod reader;
mod reverse;
mod vars;

pub use cli::main;
pub use conf::{Conf, ConfError};
pub use plugin::{ConnectionState, Metered, MeteredCtx, Plugin, Trace};

/// What stops a command, worded for the person who ran it.
type Failure = Box<dyn std::error::Error + Send + Sync>;

const VERSION: &str = env!("CARGO_PKG_VERSION");
