//! Counters, gauges and histograms that many processes share through one memory-mapped file.
//!
//! Any process may write, and none ever waits for another. Values outlive the processes that wrote
//! them, whether those exit or are killed.
//!
//! ```
//! use shmeter::{Metrics, Reclaim, Scrape, Spec};
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("app.zone");
//!
//! // In every process.
//! let metrics = Metrics::open(&path, 32 << 20)?;
//! let jobs = metrics.counter(Spec::new("jobs_total").help("Jobs done.").labels(["queue"]))?;
//! jobs.inc(["mail"]);
//!
//! // In one or more of them, the readers.
//! let _reclaiming = Reclaim::new(&metrics).spawn()?;
//! let mut text = Vec::new();
//! metrics.scraper().write(&Scrape::default(), &mut text)?;
//! assert!(String::from_utf8(text)?.contains("jobs_total{queue=\"mail\"} 1\n"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! - [`Metrics`] declares a [`Counter`], [`Gauge`], [`InFlight`], [`Histogram`], [`Summary`] or
//!   [`Events`] from a [`Spec`].
//! - A write returns no error. One that cannot be made as asked is counted in
//!   `shmeter_metric_errors_total`, and the reader logs it.
//! - [`Reclaim`] frees expired and deleted series. Writers never do.
//! - A [`Scraper`] renders the zone for Prometheus.
//! - A [`Flush`] takes changes to the [`store`], where the numbers of many hosts add up in windows of
//!   time. There they answer a [`query`], until they [`ship`].
//! - The [`usage`] ledger keeps what each tenant has used, for billing.

#![forbid(unsafe_code)]

// The modules form layers, where `a < b` means that `b` may use `a`:
//
//     util < error < format < metrics < scrape
//     util < error < store
//     metrics, store < flush < ship < usage < query < reader
mod error;
mod flush;
mod format;
mod metrics;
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
pub use metrics::schema::Schema;
pub use metrics::spec::Spec;
pub use metrics::summary::{Summary, SummarySeries};
pub use metrics::survey::{MetricSnapshot, SeriesSnapshot};
pub use metrics::{MetricInfo, Metrics};
pub use reader::flush::Flush;
pub use reader::handle::{FlushHandle, FlushStatus};
pub use reader::reclaim::{Reclaim, ReclaimHandle};
pub use reader::removed::Removed;
pub use scrape::{Format, Scrape, Scraper};
/// The dictionary that the metrics live in.
pub use shmeter_shm as shm;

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
