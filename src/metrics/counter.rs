//! Counters.

use super::family::{Family, KeptSeries, removal};
use super::own::Reason;
use crate::Labels;
use crate::value::Total;

/// A total that only goes up. [`Metrics::counter`](crate::Metrics::counter) declares one.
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
            None => self.family.count_error(Reason::BadValue, 1),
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

removal!(Counter);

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
            None => self.0.family.count_error(Reason::BadValue, 1),
        }
    }
}
