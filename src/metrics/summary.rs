//! Summaries: the sum and count of observations. Unlike the summaries of Prometheus's own clients, these
//! have no quantiles.
//!
//! A series' *words* are the 64-bit atomics in which its record in the zone stores its value. The `family`
//! holds all the series of the metric, and finds or creates the one that a write goes to.

use super::common_methods::impl_common_methods;
use super::family::Family;
use super::labels::Labels;
use super::series_handle::SeriesHandle;
use crate::format::kind::Kind;
use crate::format::value::{Value, observe_in_summary};

/// The sum and count of observations. [`Metrics::summary`](crate::Metrics::summary) declares one.
///
/// A scrape shows `_sum` and `_count`. If the summary is [flushed](crate::Spec::flush), each window in
/// the store also has the last, the lowest and the highest value that was observed.
///
/// A value that is not finite is not recorded, and is counted as a `bad_value` error.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let metrics = shmeter::Metrics::open(folder.path().join("app.zone"), 1 << 20)?;
/// let sizes = metrics.summary(shmeter::Spec::new("mail_bytes"))?;
/// sizes.observe((), 1200.0);
/// assert!(matches!(sizes.get(()), Some(shmeter::Value::Summary { count: 1, .. })));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Summary {
    family: Family,
}

impl Summary {
    pub(super) fn new(family: Family) -> Summary {
        Summary { family }
    }

    /// Records `value` in the series with `labels`.
    #[inline]
    pub fn observe(&self, labels: impl Labels, value: f64) {
        if self.family.check_finite(value) {
            self.family.add(labels, move |words| observe_in_summary(words, value));
        }
    }

    /// Returns the sum and count of the series with `labels`, or `None` if there is no such series.
    pub fn get(&self, labels: impl Labels) -> Option<Value> {
        // `Value::read` takes the number of bucket bounds, and only a histogram has any.
        let bound_count = 0;
        self.family.read(labels, |words| Value::read(Kind::Summary, bound_count, words))
    }

    /// Returns a handle that writes to the series with `labels` without looking it up each time.
    pub fn series(&self, labels: impl Labels) -> SummarySeries {
        SummarySeries { handle: SeriesHandle::new(&self.family, labels) }
    }
}

impl_common_methods!(Summary);

/// A handle to one series of a [`Summary`]. A write creates the series if it does not exist, so the
/// handle keeps working after the series has expired or been deleted.
pub struct SummarySeries {
    handle: SeriesHandle,
}

impl SummarySeries {
    /// Records `value`, as [`Summary::observe`] does.
    #[inline]
    pub fn observe(&self, value: f64) {
        if self.handle.family.check_finite(value) {
            self.handle.add(move |words| observe_in_summary(words, value));
        }
    }
}
