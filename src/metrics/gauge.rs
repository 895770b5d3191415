//! Gauges: values that can be set, raised and lowered.
//!
//! Adding to a gauge takes the same path as adding to a counter, through [`Family::add`]. Setting one has
//! a path of its own, because a set must never go to an overflow series. An *overflow series* takes the
//! writes of many series for which there is no room, so each set would overwrite another series' value.
//!
//! A series' *words* are the 64-bit atomics in which its record in the zone stores its value. The `family`
//! holds all the series of the metric, and finds or creates the one that a write goes to.

use super::common_methods::impl_common_methods;
use super::family::Family;
use super::labels::{Labels, with_sanitized};
use super::series_handle::SeriesHandle;
use crate::format::value::{add_to_gauge, first_float, set_gauge};

/// A value that all processes share. [`Metrics::gauge`](crate::Metrics::gauge) declares one.
///
/// The value outlives the process that set it. To count what is in progress, use
/// [`InFlight`](crate::InFlight), which stays right when a process dies.
///
/// A number that is not finite is not written, and is counted as a `bad_value` error.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let metrics = shmeter::Metrics::open(folder.path().join("app.zone"), 1 << 20)?;
/// let depth = metrics.gauge(shmeter::Spec::new("queue_depth"))?;
/// depth.set((), 5.0);
/// depth.add((), -2.0);
/// assert_eq!(depth.get(()), Some(3.0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Gauge {
    family: Family,
}

impl Gauge {
    pub(super) fn new(family: Family) -> Gauge {
        Gauge { family }
    }

    /// Sets the series with `labels` to `value`.
    ///
    /// If the series is new and there is no room for it, the write is dropped and counted as an error.
    /// It does not go to an overflow series, because values that are set do not add up.
    #[inline]
    pub fn set(&self, labels: impl Labels, value: f64) {
        if !self.family.check_finite(value) {
            return;
        }
        let updated = self.family.series.update(labels.values(), |words| set_gauge(words, value));
        if updated.is_none() {
            set_slow_path(&self.family, labels.values(), value);
        }
    }

    /// Raises the series with `labels` by `change`, or lowers it if `change` is negative.
    #[inline]
    pub fn add(&self, labels: impl Labels, change: f64) {
        if self.family.check_finite(change) {
            self.family.add(labels, move |words| add_to_gauge(words, change));
        }
    }

    /// Returns the value of the series with `labels`, or `None` if there is no such series.
    pub fn get(&self, labels: impl Labels) -> Option<f64> {
        self.family.read(labels, first_float)
    }

    /// Returns a handle that writes to the series with `labels` without looking it up each time.
    pub fn series(&self, labels: impl Labels) -> GaugeSeries {
        GaugeSeries { handle: SeriesHandle::new(&self.family, labels) }
    }
}

impl_common_methods!(Gauge);

/// A handle to one series of a [`Gauge`]. A write creates the series if it does not exist, so the
/// handle keeps working after the series has expired or been deleted.
pub struct GaugeSeries {
    handle: SeriesHandle,
}

impl GaugeSeries {
    /// Sets the series to `value`, as [`Gauge::set`] does.
    #[inline]
    pub fn set(&self, value: f64) {
        let SeriesHandle { record, label_values, family } = &self.handle;
        if !family.check_finite(value) {
            return;
        }
        let updated = record.update(|words| set_gauge(words, value));
        if updated.is_none() {
            set_slow_path(family, label_values, value);
        }
    }

    /// Raises or lowers the series, as [`Gauge::add`] does.
    #[inline]
    pub fn add(&self, change: f64) {
        if self.handle.family.check_finite(change) {
            self.handle.add(move |words| add_to_gauge(words, change));
        }
    }
}

/// Sets a series that the first lookup did not find, either because it does not exist yet or because its
/// label values need sanitizing (making valid UTF-8 and cutting to length).
#[cold]
fn set_slow_path(family: &Family, label_values: &[impl AsRef<[u8]>], value: f64) {
    if !family.check_label_count(label_values.len()) {
        return;
    }
    // A new series gets its value before it becomes visible, so that no scrape sees a 0 that nobody set.
    let initial_words = [value.to_bits()];
    let create = family.config.create.initial(&initial_words);
    let result = with_sanitized(label_values, |key| {
        family.series.upsert(key, create, |words, created| {
            if !created {
                set_gauge(words, value);
            }
        })
    });
    if let Err(error) = result {
        family.count_insert_error(error);
    }
}
