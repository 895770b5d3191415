//! Decides which metrics of a scrape can have their own type in OpenMetrics.
//!
//! OpenMetrics has rules that Prometheus's other formats lack, and a strict parser refuses the whole scrape if
//! one metric breaks them:
//!
//! - A counter's samples are called `NAME_total`, and its type is declared for `NAME`.
//! - A counter, a histogram or a summary reserves the name `NAME_created`, even if it has no such sample.
//! - A sum, a counter or a quantile is never negative, and a histogram with a negative bound has no sum.
//!
//! shmeter gives a sample the same name in every format, and leaves none out. So a metric that would break a
//! rule is declared as `unknown`, a type that has no rules. Prometheus stores the same series either way.

use rustc_hash::FxHashSet;

use super::model::{Family, Metric, MetricType};

/// Names of metrics, or of their samples.
pub(super) type NameSet = FxHashSet<String>;

/// How a metric is declared in OpenMetrics. In the other formats, every metric has its own type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Typing {
    /// It has its own type.
    Own,
    /// Each name that its samples have, such as `NAME_sum`, is declared as a metric of the type `unknown`.
    Unknown,
}

/// Returns the names of those of `families` whose own type would reserve a name that is not free. `taken` has
/// every name that the scrape uses for a metric or a sample.
pub(super) fn families_with_name_clashes<'a>(
    families: impl Iterator<Item = &'a Family>,
    mut taken: NameSet,
) -> NameSet {
    // If two families want one name, the first gets it. A counter comes last, because its type loses least.
    let mut families: Vec<&Family> = families.collect();
    families.sort_by_key(|family| family.metric_type() == MetricType::Counter);

    let mut clashing = NameSet::default();
    for family in families {
        match reserved_names(family) {
            Some(names) if names.iter().all(|name| !taken.contains(name)) => taken.extend(names),
            _ => {
                clashing.insert(family.name.clone());
            }
        }
    }
    clashing
}

/// Returns the further names that `family` needs in order to have its own type. Returns `None` for a counter
/// whose name rules that out.
fn reserved_names(family: &Family) -> Option<Vec<String>> {
    match family.metric_type() {
        MetricType::Counter => {
            let stem = family.name.strip_suffix("_total").filter(|stem| !stem.is_empty())?;
            Some(vec![stem.to_owned(), format!("{stem}_created")])
        }
        MetricType::Histogram | MetricType::Summary => Some(vec![format!("{}_created", family.name)]),
        MetricType::Gauge | MetricType::Untyped => Some(Vec::new()),
    }
}

/// Returns whether `series` has a number that OpenMetrics forbids for the series' type.
pub(super) fn has_forbidden_value(series: &Metric) -> bool {
    let bad_counter = series.counter.as_ref().is_some_and(|counter| is_forbidden_total(counter.value));
    let bad_summary = series.summary.as_ref().is_some_and(|summary| {
        is_forbidden_total(summary.sum) || summary.quantiles.iter().any(|quantile| quantile.value < 0.0)
    });
    let bad_histogram = series.histogram.as_ref().is_some_and(|histogram| {
        is_forbidden_total(histogram.sum) || histogram.buckets.iter().any(|bucket| bucket.upper_bound < 0.0)
    });
    bad_counter || bad_summary || bad_histogram
}

/// Returns whether OpenMetrics forbids `total` as a counter's value or as a `_sum`.
#[inline]
pub(super) fn is_forbidden_total(total: f64) -> bool {
    total < 0.0 || total.is_nan()
}

#[cfg(test)]
mod tests {
    use super::MetricType::{Counter, Gauge, Histogram};
    use super::*;

    fn clashing(metrics: &[(&str, MetricType)]) -> Vec<String> {
        let families: Vec<Family> = metrics
            .iter()
            .map(|&(name, metric_type)| Family::new(name, "", metric_type, Vec::new()))
            .collect();
        let taken = families.iter().flat_map(Family::names).collect();
        families_with_name_clashes(families.iter(), taken).into_iter().collect()
    }

    #[test]
    fn only_a_metric_whose_reserved_name_is_taken_loses_its_type() {
        assert_eq!(clashing(&[("job", Counter)]), ["job"]);
        assert_eq!(clashing(&[("job", Gauge), ("job_total", Counter)]), ["job_total"]);
        assert_eq!(clashing(&[("job_created", Gauge), ("job_total", Counter)]), ["job_total"]);
        assert_eq!(clashing(&[("job_created_total", Counter), ("job_total", Counter)]), ["job_total"]);
        assert_eq!(clashing(&[("job", Histogram), ("job_created", Gauge)]), ["job"]);
        assert_eq!(clashing(&[("job_created_total", Counter), ("job", Histogram)]), ["job_created_total"]);
        assert!(clashing(&[("job", Gauge), ("job_created_total", Counter)]).is_empty());
    }
}
