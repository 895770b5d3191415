//! Summaries.

use super::family::{Family, KeptSeries, common_methods};
use crate::format::value::summarise;
use crate::{Kind, Labels, Value};

/// Observations, summed up. [`Metrics::summary`](crate::Metrics::summary) declares one.
///
/// A scrape has their sum and count. If it is [flushed](crate::Spec::flush), each window also has the
/// last, the least and the greatest. A number that is not finite counts as a `bad_value` error.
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
    pub(crate) family: Family,
}

impl Summary {
    /// Records a value.
    #[inline]
    pub fn observe(&self, labels: impl Labels, value: f64) {
        if self.family.accepts(value) {
            self.family.add(labels, move |words| summarise(words, value));
        }
    }

    /// A series' observations, if it exists.
    pub fn get(&self, labels: impl Labels) -> Option<Value> {
        self.family.read(labels, |words| Value::read(Kind::Summary, 0, words))
    }

    /// A handle that writes to one series without looking it up each time.
    pub fn series(&self, labels: impl Labels) -> SummarySeries {
        SummarySeries(self.family.keep(labels))
    }
}

common_methods!(Summary);

/// One series of a [`Summary`]. A write creates it, at first and after it expires or is deleted.
pub struct SummarySeries(KeptSeries);

impl SummarySeries {
    /// See [`Summary::observe`].
    #[inline]
    pub fn observe(&self, value: f64) {
        if self.0.family.accepts(value) {
            self.0.add(move |words| summarise(words, value));
        }
    }
}
