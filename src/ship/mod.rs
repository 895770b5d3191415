//! Shipping, which moves finished windows and events from the store to a sink, at least once.
//!
//! A [`Flush`](crate::Flush) adds up the changes of a whole fleet in a [store](crate::store), in windows of
//! time. If the flush has a [`Sink`], each window is given to that sink as [`Row`]s once it is finished, and
//! is then deleted from the store.
//!
//! After a failure or a crash, rows are shipped again. A repeated row has the same id and the same values,
//! so a consumer that keeps one row for each id has exact totals.

mod claim;
pub(crate) mod error;
mod exporter;
mod listing;
pub(crate) mod paging;
pub(crate) mod row;
pub(crate) mod row_builder;
mod shared_sink;
mod shipment;
pub(crate) mod shipper;
mod sink;
pub(crate) mod state;

pub use self::row::{Measure, Row};
pub use self::sink::file::FileSink;
#[cfg(feature = "http")]
pub use self::sink::http::HttpSink;
pub use self::sink::interface::{Sink, SinkError};
