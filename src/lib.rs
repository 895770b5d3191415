//! Counters, gauges and histograms that many processes share through one memory-mapped file, called
//! the *zone*.
//!
//! Any process may write to the zone, and none ever waits for another. Values outlive the processes that
//! wrote them, whether those exit or are killed. One or more processes also act as *readers*, which serve
//! scrapes and do the background work. A single process can be both a writer and a reader.
//!
//! ```
//! use shmeter::{Metrics, Reclaim, Scrape, Spec};
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("app.zone");
//!
//! // Every process opens the zone, declares its metrics, and writes to them.
//! let metrics = Metrics::open(&path, 32 << 20)?;
//! let jobs = metrics.counter(Spec::new("jobs_total").help("Jobs done.").labels(["queue"]))?;
//! jobs.inc(["mail"]);
//!
//! // A reader frees the space of expired series in the background, and renders scrapes.
//! let _reclaim_handle = Reclaim::new(&metrics).spawn()?;
//! let mut text = Vec::new();
//! metrics.scraper().write(&Scrape::default(), &mut text)?;
//! assert!(String::from_utf8(text)?.contains("jobs_total{queue=\"mail\"} 1\n"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Where to start
//!
//! - [`Metrics`] declares a [`Counter`], [`Gauge`], [`InFlight`], [`Histogram`], [`Summary`] or
//!   [`Events`] from a [`Spec`].
//! - A write never returns an error. If it cannot be made as asked, it is counted in the built-in metric
//!   `shmeter_metric_errors_total`, and a reader logs the problem.
//! - [`Reclaim`] frees the space of expired and deleted series. Writers never free space, so a reader must
//!   run a `Reclaim`.
//! - A [`Scraper`] renders the zone for Prometheus. The module `push` sends the same metrics by OTLP or by
//!   remote write.
//! - [`limits`] caps the rate of requests, and how many are open, across all of the zone's processes.
//!
//! # Adding up many hosts
//!
//! - A [`Flush`] sends what has changed in the zone to a [`store`], such as Redis. The store adds up the
//!   numbers of all hosts, in windows of time.
//! - A [`query`] reads the windows that are in the store. Finished windows are [shipped](ship) out of the
//!   store, as rows, to a file or a URL.
//! - The [`usage`] ledger keeps what each tenant has used, for billing.

#![forbid(unsafe_code)]

// These modules form layers, which `tests/layers/tests/workspace.rs` declares and enforces.
mod error;
mod flush;
mod format;
#[cfg(feature = "http")]
mod http_client;
pub mod limits;
mod metrics;
#[cfg(feature = "http")]
pub mod push;
pub mod query;
mod reader;
mod scrape;
pub mod ship;
pub mod store;
pub mod usage;
mod util;

pub use error::Error;
pub use flush::collect::GaugeSamples;
pub use format::kind::Kind;
pub use format::value::Value;
pub use metrics::cardinality::{Cardinality, LabelCardinality, ValueCardinality};
pub use metrics::counter::{Counter, CounterSeries};
pub use metrics::events::Events;
pub use metrics::gauge::{Gauge, GaugeSeries};
pub use metrics::histogram::{Histogram, HistogramSeries};
pub use metrics::in_flight::{InFlight, InFlightGuard};
pub use metrics::labels::Labels;
#[doc(hidden)]
pub use metrics::overridable::Overridable;
#[doc(hidden)]
pub use metrics::replaced::ReplacedTables;
pub use metrics::schema::Schema;
pub use metrics::spec::Spec;
pub use metrics::summary::{Summary, SummarySeries};
pub use metrics::survey::{MetricSnapshot, SeriesSnapshot};
pub use metrics::{MetricInfo, Metrics};
pub use reader::flush::Flush;
pub use reader::handle::{FlushHandle, FlushStatus};
pub use reader::reclaim::{Reclaim, ReclaimHandle};
pub use reader::removed::Removed;
#[doc(hidden)]
pub use reader::stepped::SteppedReclaim;
#[doc(hidden)]
pub use scrape::SteppedScrape;
pub use scrape::{Format, Scrape, Scraper};
/// The crate `shmeter-shm`, which implements the zone as a general shared dictionary.
pub use shmeter_shm as shm;
#[doc(hidden)]
pub use util::throttle::Throttle;
pub use util::watchdog::ThreadFault;

/// The former name of [`InFlightGuard`].
#[deprecated(note = "renamed to `InFlightGuard`")]
pub type Flight = InFlightGuard;
/// The former name of [`FlushHandle`].
#[deprecated(note = "renamed to `FlushHandle`")]
pub type Flushing = FlushHandle;
/// The former name of [`GaugeSamples`].
#[deprecated(note = "renamed to `GaugeSamples`")]
pub type Readings = GaugeSamples;
/// The former name of [`ReclaimHandle`].
#[deprecated(note = "renamed to `ReclaimHandle`")]
pub type Reclaiming = ReclaimHandle;
/// The former name of [`MetricSnapshot`].
#[deprecated(note = "renamed to `MetricSnapshot`")]
pub type Surveyed = MetricSnapshot;
/// The former name of [`SeriesSnapshot`].
#[deprecated(note = "renamed to `SeriesSnapshot`")]
pub type SurveyedSeries = SeriesSnapshot;
