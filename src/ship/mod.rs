//! From the store to a sink, at least once.
//!
//! A [`Flush`](crate::Flush) that has a [`Sink`] gives it each finished window as [`Row`]s. A row that
//! is shipped again has the same id and the same values, so keeping one row per id is exact.

pub(crate) mod row;
mod shipment;
pub(crate) mod shipper;
mod sink;

pub use self::row::{Measure, Row};
#[cfg(feature = "http")]
pub use self::sink::http::HttpSink;
pub use self::sink::{Sink, SinkError, file::FileSink};
