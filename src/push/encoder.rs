//! What the two protocols have in common: an [`Encoder`] takes series, and turns them into request bodies.

use std::io;

use crate::scrape::model::Timestamp;
use crate::scrape::series::Series;
use crate::util::millis::Millis;

/// What a push says about a series, besides its labels and its value.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// When the value was read.
    pub(super) time: Millis,
    /// When this reader first pushed the part of the zone that has the series.
    pub(super) start_time: Millis,
    /// Whether this is a mark, which says that the series has ended. The value then means nothing.
    pub(super) is_mark: bool,
}

/// How much a request holds.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    /// The number of remote write's samples, or of OTLP's data points.
    pub(super) samples: u64,
    /// The length before compression.
    pub(super) bytes: usize,
}

/// The body of one request.
pub(super) struct Body {
    pub(super) compressed: Vec<u8>,
    pub(super) size: Size,
    /// Whether this is a remote write request of nothing but native histograms, which are not in version 1.0 of
    /// that protocol.
    pub(super) is_extension: bool,
}

/// Builds the bodies of one protocol's requests.
pub(super) trait Encoder: Send {
    fn add(&mut self, series: &Series, reading: Reading);

    /// Returns about how much has been added since the last [`Encoder::finish`].
    fn size(&self) -> Size;

    /// Returns the bodies that carry all that has been added, and starts afresh.
    fn finish(&mut self) -> io::Result<Vec<Body>>;
}

/// Converts the time of an exemplar.
pub(super) fn to_millis(time: &Timestamp) -> Millis {
    Millis(time.seconds.saturating_mul(1000).saturating_add(i64::from(time.nanos / 1_000_000)))
}
