//! Declaring metrics, and writing to them.
//!
//! The functions that write are on the path of every request. Their arguments are only pointers and numbers, so
//! that LuaJIT can compile the calls, and they read the label values in place from Lua's own strings.

use std::time::Duration;

use shmeter::{Counter, Gauge, Histogram, Kind, Spec};

use crate::failure::{Failure, free, guard};
use crate::text::{ShmeterText, array};
use crate::zone::ShmeterZone;

/// A declared metric.
pub struct ShmeterMetric(Metric);

enum Metric {
    Counter(Counter),
    Gauge(Gauge),
    Histogram(Histogram),
}

/// The type of a metric.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(dead_code, reason = "only Lua creates these values")]
pub enum ShmeterKind {
    /// A total that only goes up.
    Counter,
    /// A value that can be set, raised and lowered.
    Gauge,
    /// Observations that are counted in buckets.
    Histogram,
}

/// One bucket of a histogram.
#[repr(C)]
pub struct ShmeterBucket {
    /// The upper bound.
    bound: f64,
    /// How the bound is spelled in the `le` label.
    label: ShmeterText,
}

/// What a metric is declared with. A field that is zero or empty gives no limit, or leaves its feature off.
#[repr(C)]
pub struct ShmeterSpec {
    kind: ShmeterKind,
    name: ShmeterText,
    help: ShmeterText,
    labels: *const ShmeterText,
    label_count: usize,
    /// The labels that overflow series keep.
    kept_labels: *const ShmeterText,
    kept_label_count: usize,
    /// A histogram's buckets in ascending order, or none for the default buckets.
    buckets: *const ShmeterBucket,
    bucket_count: usize,
    /// How long a series lasts without a write.
    expire_milliseconds: u64,
    /// The length of the metric's windows in the store.
    flush_milliseconds: u64,
    max_series: u32,
    /// Whether a metric without labels is left out of scrapes until it is written.
    is_lazy: bool,
}

impl ShmeterSpec {
    fn to_spec(&self) -> Spec {
        // SAFETY: the fields are private, so this value has come through the C ABI, whose caller promises that
        // the arrays are valid until the call returns.
        let (labels, kept_labels, buckets) = unsafe {
            (
                array(self.labels, self.label_count),
                array(self.kept_labels, self.kept_label_count),
                array(self.buckets, self.bucket_count),
            )
        };
        let mut spec = Spec::new(self.name.to_lossy_string())
            .help(self.help.to_lossy_string())
            .labels(labels.iter().map(|label| label.to_lossy_string()))
            .keep(kept_labels.iter().map(|label| label.to_lossy_string()))
            .max_series((self.max_series > 0).then_some(self.max_series))
            .allow_negative_values();
        if !buckets.is_empty() {
            spec = spec.labelled_buckets(
                buckets.iter().map(|bucket| (bucket.bound, bucket.label.to_lossy_string())),
            );
        }
        if self.expire_milliseconds > 0 {
            spec = spec.expire(Duration::from_millis(self.expire_milliseconds));
        }
        if self.flush_milliseconds > 0 {
            spec = spec.flush(Duration::from_millis(self.flush_milliseconds));
        }
        if self.is_lazy {
            spec = spec.lazy();
        }
        spec
    }
}

/// Returns whether `spec` is valid by itself. This needs no zone.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_spec_check(spec: &ShmeterSpec) -> bool {
    guard(false, || {
        let kind = match spec.kind {
            ShmeterKind::Counter => Kind::Counter,
            ShmeterKind::Gauge => Kind::Gauge,
            ShmeterKind::Histogram => Kind::Histogram,
        };
        spec.to_spec().check(kind)?;
        Ok(true)
    })
}

/// Declares a metric in `zone`. Returns null on failure.
///
/// `error_total` may be null. Otherwise it is a counter without labels, which counts each write to the new metric
/// that cannot be made as asked.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_metric_declare(
    zone: &ShmeterZone,
    spec: &ShmeterSpec,
    error_total: Option<&ShmeterMetric>,
) -> Option<Box<ShmeterMetric>> {
    guard(None, || {
        let metrics = match error_total {
            None => zone.metrics.clone(),
            Some(ShmeterMetric(Metric::Counter(total))) => zone.metrics.counting_errors_in(total),
            Some(_) => return Err(Failure::WrongKind),
        };
        let metric = match spec.kind {
            ShmeterKind::Counter => Metric::Counter(metrics.counter(spec.to_spec())?),
            ShmeterKind::Gauge => Metric::Gauge(metrics.gauge(spec.to_spec())?),
            ShmeterKind::Histogram => Metric::Histogram(metrics.histogram(spec.to_spec())?),
        };
        Ok(Some(Box::new(ShmeterMetric(metric))))
    })
}

/// Frees the handle of a metric. The metric stays in the zone.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_metric_free(metric: Option<Box<ShmeterMetric>>) {
    free(metric);
}

/// Adds `amount` to a series of a counter or a gauge.
///
/// # Safety
///
/// `values` must point to `count` label values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmeter_metric_add(
    metric: &ShmeterMetric,
    values: *const ShmeterText,
    count: usize,
    amount: f64,
) {
    // SAFETY: the caller has promised it.
    let values = unsafe { array(values, count) };
    with_label_values(values, |values| {
        match &metric.0 {
            Metric::Counter(counter) => counter.add(values, amount),
            Metric::Gauge(gauge) => gauge.add(values, amount),
            Metric::Histogram(_) => return Err(Failure::WrongKind),
        }
        Ok(())
    });
}

/// Sets a series of a gauge to `value`.
///
/// # Safety
///
/// `values` must point to `count` label values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmeter_metric_set(
    metric: &ShmeterMetric,
    values: *const ShmeterText,
    count: usize,
    value: f64,
) {
    // SAFETY: the caller has promised it.
    let values = unsafe { array(values, count) };
    with_label_values(values, |values| {
        let Metric::Gauge(gauge) = &metric.0 else { return Err(Failure::WrongKind) };
        gauge.set(values, value);
        Ok(())
    });
}

/// Records `value` in a series of a histogram.
///
/// # Safety
///
/// `values` must point to `count` label values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmeter_metric_observe(
    metric: &ShmeterMetric,
    values: *const ShmeterText,
    count: usize,
    value: f64,
) {
    // SAFETY: the caller has promised it.
    let values = unsafe { array(values, count) };
    with_label_values(values, |values| {
        let Metric::Histogram(histogram) = &metric.0 else { return Err(Failure::WrongKind) };
        histogram.observe(values, value);
        Ok(())
    });
}

/// Removes one series of a metric.
///
/// # Safety
///
/// `values` must point to `count` label values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmeter_metric_delete(
    metric: &ShmeterMetric,
    values: *const ShmeterText,
    count: usize,
) {
    // SAFETY: the caller has promised it.
    let values = unsafe { array(values, count) };
    with_label_values(values, |values| {
        match &metric.0 {
            Metric::Counter(counter) => counter.delete(values),
            Metric::Gauge(gauge) => gauge.delete(values),
            Metric::Histogram(histogram) => histogram.delete(values),
        };
        Ok(())
    });
}

/// Removes every series of a metric. This walks the whole zone.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_metric_reset(metric: &ShmeterMetric) {
    guard((), || {
        match &metric.0 {
            Metric::Counter(counter) => counter.reset(),
            Metric::Gauge(gauge) => gauge.reset(),
            Metric::Histogram(histogram) => histogram.reset(),
        };
        Ok(())
    });
}

/// Calls `write` with label values, each of which ends before its first byte of invalid UTF-8. That is what
/// nginx-lua-prometheus does with such a value, so the series keep their labels.
#[inline(always)]
fn with_label_values(values: &[ShmeterText], write: impl FnOnce(&[ShmeterText]) -> Result<(), Failure>) {
    guard((), || {
        let is_valid =
            |value: &ShmeterText| value.bytes().is_ascii() || str::from_utf8(value.bytes()).is_ok();
        let shortened;
        let values = if values.iter().all(is_valid) {
            values
        } else {
            shortened = valid_prefixes(values);
            &shortened[..]
        };
        write(values)
    });
}

/// Returns texts that point to the start of each of `values`, up to any invalid UTF-8.
#[cold]
fn valid_prefixes(values: &[ShmeterText]) -> Vec<ShmeterText> {
    let valid_prefix = |value: &ShmeterText| {
        let valid = value.bytes().utf8_chunks().next().map_or("", |chunk| chunk.valid());
        ShmeterText::borrowing(valid.as_bytes())
    };
    values.iter().map(valid_prefix).collect()
}
