//! A metric's *shape*: the parts of its declaration that determine how its series are stored.
//!
//! The shape is stored as JSON in the names of the metric's tables (named sets of records in the zone). So
//! two processes that declare the same shape share the same series, and a changed shape gets new, empty
//! tables. Settings such as the help text and the expiry are not part of the shape, and can change without
//! losing any values.

use serde::{Deserialize, Serialize};

use super::kind::Kind;
use super::native::NativeSchema;

/// What must stay the same for a metric to keep its values. The field names are part of the zone's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// The label names, in the order of the values in a series' key.
    pub(crate) labels: Vec<String>,
    /// A histogram's finite upper bounds, spelled as in its `le` label. Empty for other kinds.
    pub(crate) bounds: Vec<String>,
    /// The resolution of a histogram's native buckets, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) native: Option<NativeSchema>,
}

impl Shape {
    /// Returns each name that the metric takes up in a scrape: its own, and then those of its samples,
    /// such as `NAME_sum`.
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        let suffixes: &[&str] = match self.kind {
            Kind::Histogram => &["", "_bucket", "_sum", "_count"],
            Kind::Summary => &["", "_sum", "_count"],
            Kind::Counter | Kind::Gauge | Kind::InFlight | Kind::Event => &[""],
        };
        suffixes.iter().map(|suffix| format!("{}{suffix}", self.name))
    }

    /// Returns a histogram's upper bounds as numbers, without `+Inf`.
    pub(crate) fn finite_bounds(&self) -> impl Iterator<Item = f64> {
        // The bounds were formatted from floats, so none should fail to parse.
        self.bounds.iter().filter_map(|bound| bound.parse().ok())
    }

    /// Returns how many 64-bit words every series of the metric has. [`value`](super::value) shows
    /// what each word holds.
    pub(crate) fn words(&self) -> usize {
        match self.kind {
            // A counter has an integer part and a float part. A summary has a sum and a count.
            Kind::Counter | Kind::Summary => 2,
            Kind::Gauge => 1,
            // Neither kind needs a word. The zone keeps in-flight counts elsewhere, separately for each
            // process, and all of an event's data is in the key of its record.
            Kind::InFlight | Kind::Event => 0,
            Kind::Histogram => self.classic_words() + self.native.map_or(0, NativeSchema::words),
        }
    }

    /// Returns how many of a histogram's words come before its native buckets.
    pub(crate) fn classic_words(&self) -> usize {
        classic_histogram_words(self.bounds.len())
    }

    /// Returns how many more words a series needs if the metric is flushed to the store. The flush
    /// uses these words to remember how much of the series it has already taken.
    pub(crate) fn flush_words(&self) -> usize {
        match self.kind {
            Kind::Counter => self.words(),
            // Native buckets are not flushed.
            Kind::Histogram => self.classic_words(),
            // Three words hold the latest, lowest and highest observations. Two more hold the sum and the
            // count as they were at the last flush.
            Kind::Summary => 5,
            // The flush sends a gauge's current value, and not a difference from the last flush.
            Kind::Gauge | Kind::InFlight => 0,
            // Whether the event has been flushed.
            Kind::Event => 1,
        }
    }
}

/// Returns how many words a histogram with `bound_count` finite bounds has, apart from native buckets:
/// the sum, a count for each bound, and the count for `+Inf`.
pub(crate) const fn classic_histogram_words(bound_count: usize) -> usize {
    1 + bound_count + 1
}
