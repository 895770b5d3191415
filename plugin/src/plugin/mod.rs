//! The plugin, which turns the requests of any Pingora proxy into metrics.
//!
//! A [`Recorder`] holds the metrics and writes them as requests start and end. [`Metered`] wraps a user's
//! `ProxyHttp`, and calls the recorder from Pingora's hooks. [`Plugin`] is the public handle that creates
//! both. The `shmeter` program does not use `ProxyHttp`, so its request pipeline calls the recorder directly.

mod connections;
mod declared;
mod faults;
mod handle;
mod metered;
mod processes;
mod quotas;
mod recorder;
mod route_cap;
mod traffic;
mod usage;

pub use self::handle::Plugin;
pub use self::metered::{Metered, MeteredCtx};
pub use self::processes::{ProcessMetrics, ProcessSampler};
pub use self::quotas::QuotaRefusal;
pub use self::recorder::{ConnectionState, Recorder};
