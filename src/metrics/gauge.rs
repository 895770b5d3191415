//! Gauges.

use super::family::{Family, KeptSeries, common_methods};
use crate::Labels;
use crate::format::value::{add_level, first_float, set_level};

/// A level that all processes share. [`Metrics::gauge`](crate::Metrics::gauge) declares one.
///
/// It outlives the process that set it. To count what is open now, use [`InFlight`](crate::InFlight).
/// A number that is not finite is not written, and counts as a `bad_value` error.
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
    pub(crate) family: Family,
}

impl Gauge {
    /// Sets the level. If a new series has no room this is dropped, as levels do not add up.
    #[inline]
    pub fn set(&self, labels: impl Labels, level: f64) {
        if self.family.accepts(level)
            && self.family.series.update(labels.values(), |words| set_level(words, level)).is_none()
        {
            set_anew(&self.family, labels.values(), level);
        }
    }

    /// Raises the level, or lowers it if `change` is negative.
    #[inline]
    pub fn add(&self, labels: impl Labels, change: f64) {
        if self.family.accepts(change) {
            self.family.add(labels, move |words| add_level(words, change));
        }
    }

    /// A series' level, if it exists.
    pub fn get(&self, labels: impl Labels) -> Option<f64> {
        self.family.read(labels, first_float)
    }

    /// A handle that writes to one series without looking it up each time.
    pub fn series(&self, labels: impl Labels) -> GaugeSeries {
        GaugeSeries(self.family.keep(labels))
    }
}

common_methods!(Gauge);

/// One series of a [`Gauge`]. A write creates it, at first and after it expires or is deleted.
pub struct GaugeSeries(KeptSeries);

impl GaugeSeries {
    /// See [`Gauge::set`].
    #[inline]
    pub fn set(&self, level: f64) {
        let KeptSeries { kept, values, family } = &self.0;
        if family.accepts(level) && kept.update(|words| set_level(words, level)).is_none() {
            set_anew(family, values, level);
        }
    }

    /// See [`Gauge::add`].
    #[inline]
    pub fn add(&self, change: f64) {
        if self.0.family.accepts(change) {
            self.0.add(move |words| add_level(words, change));
        }
    }
}

#[cold]
fn set_anew(family: &Family, values: &[impl AsRef<[u8]>], level: f64) {
    // The series is born with its level, so that no scrape sees a 0 that nobody set.
    let initial = [level.to_bits()];
    let create = family.terms.create.initial(&initial);
    family.with_key(values, |key| {
        family.counted(family.series.upsert(key, create, |words, created| {
            if !created {
                set_level(words, level);
            }
        }))
    });
}
