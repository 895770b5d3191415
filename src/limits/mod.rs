//! Limits on the rate of requests and on how many are open at once, shared by all of a zone's processes.
//!
//! A limiter keeps its state for each *key*, such as a client's address, in the zone. It takes no lock, so a
//! process that is stopped or killed holds up no other. The rules are those of nginx's `limit_req` and
//! `limit_conn`.
//!
//! ```
//! use shmeter::Metrics;
//! use shmeter::limits::Rate;
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("app.zone");
//!
//! let metrics = Metrics::open(&path, 32 << 20)?;
//!
//! // Each client may make one request a minute, and may get two requests ahead of that rate.
//! let logins = metrics.rate_limiter("logins", 1 << 20, Rate::per_minute(1), 2)?;
//! let admitted = (0..10).filter(|_| logins.charge("192.0.2.1", 2).is_ok()).count();
//! assert_eq!(admitted, 3);
//!
//! // Each client may have one download at a time.
//! let downloads = metrics.concurrency_limiter("downloads", 1 << 20)?;
//! let permit = downloads.try_acquire("192.0.2.1", 1);
//! assert!(permit.is_some());
//! assert!(downloads.try_acquire("192.0.2.1", 1).is_none());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Some process must run a [`Reclaim`](crate::Reclaim) loop. That removes idle keys, and ends the permits of
//! dead processes.
//!
//! # When there is no room for a key
//!
//! Each limiter is declared with a size in bytes, which caps its share of the zone. If that share or the zone
//! is full, all new keys are limited together, as if they were one key. Each such request is counted in
//! `shmeter_limit_overflows_total`, and an error is logged at most every 10 seconds.

mod concurrency;
mod rate;
mod room;

pub use self::concurrency::{ConcurrencyLimiter, Permit};
pub use self::rate::{Excess, Rate, RateLimiter};
