//! Counters.

use super::family::{Family, KeptSeries, common_methods};
use super::self_metrics::ErrorReason;
use crate::Labels;
use crate::format::value::Total;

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
    pub(crate) family: Family,
}

impl Counter {
    /// Adds 1.
    #[inline(always)]
    pub fn inc(&self, labels: impl Labels) {
        self.inc_by(labels, 1);
    }

    /// Adds a whole number. Adding 0 creates the series.
    #[inline(always)]
    pub fn inc_by(&self, labels: impl Labels, amount: u64) {
        let amount = Total::of_whole(amount);
        self.family.add(labels, move |words| amount.add_to(words));
    }

    /// Adds any number. One that is negative or not finite counts as a `bad_value` error instead.
    #[inline]
    pub fn add(&self, labels: impl Labels, amount: f64) {
        match Total::of_float(amount) {
            Some(amount) => self.family.add(labels, move |words| amount.add_to(words)),
            None => self.family.count_error(ErrorReason::BadValue, 1),
        }
    }

    /// Like [`Counter::add`], and keeps `exemplar` as the series' latest, unless that is empty. It is
    /// cut to 96 bytes. The spec needs [`exemplar`](crate::Spec::exemplar).
    pub fn add_with_exemplar(&self, labels: impl Labels, amount: f64, exemplar: impl AsRef<[u8]>) {
        self.add(&labels, amount);
        if Total::of_float(amount).is_some() {
            self.family.keep_exemplar(labels, 0, amount, exemplar.as_ref());
        }
    }

    /// A series' total, if it exists.
    pub fn get(&self, labels: impl Labels) -> Option<f64> {
        self.family.read(labels, |words| Total::read(words).to_f64())
    }

    /// A handle that writes to one series without looking it up each time.
    pub fn series(&self, labels: impl Labels) -> CounterSeries {
        CounterSeries(self.family.keep(labels))
    }
}

common_methods!(Counter);

/// One series of a [`Counter`]. A write creates it, at first and after it expires or is deleted.
pub struct CounterSeries(KeptSeries);

impl CounterSeries {
    /// See [`Counter::inc`].
    #[inline(always)]
    pub fn inc(&self) {
        self.inc_by(1);
    }

    /// See [`Counter::inc_by`].
    #[inline(always)]
    pub fn inc_by(&self, amount: u64) {
        let amount = Total::of_whole(amount);
        self.0.add(move |words| amount.add_to(words));
    }

    /// See [`Counter::add`].
    #[inline]
    pub fn add(&self, amount: f64) {
        match Total::of_float(amount) {
            Some(amount) => self.0.add(move |words| amount.add_to(words)),
            None => self.0.family.count_error(ErrorReason::BadValue, 1),
        }
    }
}
