//! Reading the windows and events that the store holds and has not yet shipped.
//!
//! The store adds up the changes of all the hosts that share it, in windows of time. A *row* is the value of
//! one series in one window. A [`Query`] picks one metric's rows, and can add the rows up over series and
//! over time. Run one with
//! [`FlushHandle::query`](crate::FlushHandle::query). Events are read with
//! [`FlushHandle::events`](crate::FlushHandle::events).
//!
//! ```
//! use std::time::Duration;
//! use shmeter::query::{Query, Step};
//! use shmeter::ship::Measure;
//! use shmeter::{Flush, Metrics, Reclaim, Spec, store};
//! # let folder = tempfile::tempdir()?;
//! # let metrics = Metrics::open(folder.path().join("app.zone"), 1 << 20)?;
//!
//! let minute = Duration::from_secs(60);
//! let jobs = metrics.counter(Spec::new("jobs_total").labels(["queue", "outcome"]).flush(minute))?;
//! let reclaiming = Reclaim::new(&metrics).flush(Flush::new(store::open("memory", "app")?)).spawn()?;
//! jobs.inc(["mail", "sent"]);
//! jobs.inc(["mail", "bounced"]);
//!
//! let flushing = reclaiming.flushing().unwrap();
//! assert!(flushing.flush_now(minute));
//! let rows = flushing.query(&Query::new("jobs_total").by(["queue"]).step(Step::All))?;
//! assert_eq!(rows[0].measure, Measure::Value(2.0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod aggregate;
pub(crate) mod execute;
pub(crate) mod request;

pub use self::execute::PendingEvents;
pub use self::request::{MAX_ROWS, Query, Step};
