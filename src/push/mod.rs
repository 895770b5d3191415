//! Sends the zone's metrics to receivers that do not scrape, by OTLP over HTTP or by Prometheus remote write.
//!
//! Describe each receiver with a [`PushTarget`], and give the targets to [`Reclaim::push`](crate::Reclaim::push).
//!
//! ```no_run
//! use shmeter::push::{Protocol, PushTarget};
//! use shmeter::{Metrics, Reclaim};
//!
//! let metrics = Metrics::open("/dev/shm/app.zone", 32 << 20)?;
//! let target = PushTarget::new(Protocol::RemoteWrite, "http://prometheus:9090/api/v1/write")?
//!     .label("job", "mailer")?;
//! let _reclaim_handle = Reclaim::new(&metrics).push(target).spawn()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A *push* sends every series that a scrape would show, with its current value. Counters are sent as totals, so
//! a push that is lost leaves a gap at the receiver and loses no count. When a series leaves the zone, the
//! receiver gets a *mark* which says that the series has ended.

// Each target has two threads of its own, with a bounded queue between them:
//
//   zone --> collector --> queue --> sender --> receiver
//                ^
//                +-- removed series, from the reclaim thread
//
// | Module | Job |
// |---|---|
// | `target` | The settings of one target |
// | `pushers` | Starting and stopping the threads of all targets |
// | `collector`, `batcher` | Deciding when to push, and dividing a push into requests |
// | `encoder`, `remote_write`, `otlp`, `wire` | The bodies of requests |
// | `removed` | Remembering the series that need a mark |
// | `queue` | What the threads share |
// | `sender` | Making requests, and repeating those that fail |
// | `status` | The built-in metrics about each target |
mod batcher;
mod collector;
mod encoder;
mod otlp;
pub(crate) mod pushers;
mod queue;
mod remote_write;
mod removed;
mod sender;
mod status;
mod target;
mod wire;

pub use target::{Protocol, PushTarget, TargetError};
