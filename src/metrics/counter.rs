//! Counters: totals that only go up. [`Family`] finds or creates the series that a write goes to, and
//! [`CounterValue`] is how the total is stored.
//!
//! A series' *words* are the 64-bit atomics in which its record in the zone stores its value.

use super::common_methods::impl_common_methods;
use super::family::Family;
use super::labels::Labels;
use super::self_metrics::ErrorReason;
use super::series_handle::SeriesHandle;
use crate::format::value::CounterValue;

/// A total that only goes up. [`Metrics::counter`](crate::Metrics::counter) declares one.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let metrics = shmeter::Metrics::open(folder.path().join("app.zone"), 1 << 20)?;
/// let jobs = metrics.counter(shmeter::Spec::new("jobs_total").labels(["queue"]))?;
/// jobs.inc(["mail"]);
/// jobs.add(["mail"], 0.5);
/// assert_eq!(jobs.get(["mail"]), Some(1.5));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Counter {
    pub(super) family: Family,
}

impl Counter {
    pub(super) fn new(family: Family) -> Counter {
        Counter { family }
    }

    /// Adds 1 to the series with `labels`.
    #[inline(always)]
    pub fn inc(&self, labels: impl Labels) {
        self.inc_by(labels, 1);
    }

    /// Adds a whole number to the series with `labels`. Even adding 0 creates the series.
    #[inline(always)]
    pub fn inc_by(&self, labels: impl Labels, amount: u64) {
        let amount = CounterValue::from_u64(amount);
        self.family.add(labels, move |words| amount.add_to(words));
    }

    /// Adds a number that may have a fraction. An amount that is negative or not finite is not added,
    /// and is counted in the built-in metric `shmeter_metric_errors_total` with the reason `bad_value`.
    #[inline]
    pub fn add(&self, labels: impl Labels, amount: f64) {
        match CounterValue::from_f64(amount) {
            Some(amount) => self.family.add(labels, move |words| amount.add_to(words)),
            None => self.family.count_error(ErrorReason::BadValue),
        }
    }

    /// Like [`Counter::add`], and also stores `exemplar`, such as a trace id, in place of the series'
    /// previous exemplar.
    ///
    /// The exemplar is cut to 96 bytes. It is ignored if it is empty, or if the counter was declared
    /// without [`Spec::exemplar`](crate::Spec::exemplar).
    pub fn add_with_exemplar(&self, labels: impl Labels, amount: f64, exemplar: impl AsRef<[u8]>) {
        self.add(&labels, amount);
        let was_added = CounterValue::from_f64(amount).is_some();
        if was_added {
            // A counter has no buckets, so its one exemplar is stored as that of bucket 0.
            self.family.store_exemplar(labels, 0, amount, exemplar.as_ref());
        }
    }

    /// Returns the total of the series with `labels`, or `None` if there is no such series.
    pub fn get(&self, labels: impl Labels) -> Option<f64> {
        self.family.read(labels, |words| CounterValue::read(words).to_f64())
    }

    /// Returns a handle that writes to the series with `labels` without looking it up each time.
    pub fn series(&self, labels: impl Labels) -> CounterSeries {
        CounterSeries { handle: SeriesHandle::new(&self.family, labels) }
    }
}

impl_common_methods!(Counter);

/// A handle to one series of a [`Counter`]. A write creates the series if it does not exist, so the
/// handle keeps working after the series has expired or been deleted.
pub struct CounterSeries {
    handle: SeriesHandle,
}

impl CounterSeries {
    /// Adds 1.
    #[inline(always)]
    pub fn inc(&self) {
        self.inc_by(1);
    }

    /// Adds a whole number, as [`Counter::inc_by`] does.
    #[inline(always)]
    pub fn inc_by(&self, amount: u64) {
        let amount = CounterValue::from_u64(amount);
        self.handle.add(move |words| amount.add_to(words));
    }

    /// Adds a number that may have a fraction, as [`Counter::add`] does.
    #[inline]
    pub fn add(&self, amount: f64) {
        match CounterValue::from_f64(amount) {
            Some(amount) => self.handle.add(move |words| amount.add_to(words)),
            None => self.handle.family.count_error(ErrorReason::BadValue),
        }
    }
}
