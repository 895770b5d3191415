//! The rules that a [`Spec`] must follow by itself. [`Schema`](crate::Schema) has the rules that concern
//! several metrics together.

use std::time::Duration;

use super::builder::Spec;
use crate::error::Error;
use crate::format::exemplar::MAX_LABEL_NAME_BYTES;
use crate::format::kind::Kind;
use crate::format::limits::{MAX_BUCKETS, MAX_LABELS};
use crate::format::shape::Shape;
use crate::util::float::float_to_string;

const MAX_NAME_BYTES: usize = 256;
const MAX_HELP_BYTES: usize = 4096;
// The limits on `Spec::flush`, which is the metric's resolution: the length of its windows in the store.
const MIN_RESOLUTION: Duration = Duration::from_millis(1);
const MAX_RESOLUTION: Duration = Duration::from_secs(366 * 86_400);

/// What is wrong with a spec. Users see the message as the `cause` of an [`Error::Invalid`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum SpecError {
    #[error("{subject} must match [a-zA-Z{punctuation}][a-zA-Z0-9{punctuation}]*")]
    MalformedName { subject: String, punctuation: &'static str },
    #[error("{subject} is over the limit of {MAX_NAME_BYTES} bytes")]
    NameTooLong { subject: String },

    #[error("it has more than the limit of {MAX_LABELS} labels")]
    TooManyLabels,
    #[error("the label {label:?} {reservation}")]
    ReservedLabel { label: String, reservation: Reservation },
    #[error("the label {0:?} is given twice")]
    DuplicateLabel(String),
    #[error("there is no label {0:?} to keep")]
    UnknownKeptLabel(String),

    #[error("only a histogram has buckets")]
    BucketsOnOtherKind,
    #[error("a histogram needs at least one bucket")]
    NoBuckets,
    #[error("it has more than the limit of {MAX_BUCKETS} buckets")]
    TooManyBuckets,
    #[error("a bucket's bound must be finite; +Inf is always there")]
    BoundNotFinite,
    #[error("the buckets must ascend, but {next} follows {previous}")]
    BoundsNotAscending { previous: f64, next: f64 },
    #[error("the buckets' labels must be finite numbers that ascend")]
    InvalidBoundLabels,

    #[error("only a histogram has native buckets")]
    NativeOnOtherKind,
    #[error("the native factor must be above 1")]
    InvalidNativeFactor,

    #[error("only a counter or a histogram has exemplars")]
    ExemplarOnOtherKind,
    #[error("an exemplar's label name is over the limit of {MAX_LABEL_NAME_BYTES} bytes")]
    ExemplarLabelTooLong,

    #[error("the help text is over the limit of {MAX_HELP_BYTES} bytes")]
    HelpTooLong,
    #[error("expire must be above zero")]
    ZeroExpire,
    #[error("flush must be whole milliseconds, from 1 to the limit of 366 days")]
    InvalidResolution,
    #[error("max_series must be above zero")]
    ZeroMaxSeries,
}

/// Why a label name is not available. Each message completes a sentence that starts with the label.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Reservation {
    #[error("is reserved for the overflow series")]
    Overflow,
    #[error("is reserved for a histogram's buckets")]
    BucketBound,
    #[error("is reserved in a summary")]
    Quantile,
    #[error("is reserved in a flushed gauge, whose rows name their host with it")]
    Instance,
    #[error("starts with \"__\", which Prometheus reserves")]
    PrometheusInternal,
}

impl Spec {
    /// Checks that this is a valid spec for a metric of `kind`. To check that it does not clash with other
    /// metrics as well, use a [`Schema`](crate::Schema).
    pub fn check(&self, kind: Kind) -> Result<(), Error> {
        match self.shape(kind) {
            Ok(_) => Ok(()),
            Err(cause) => Err(Error::Invalid { metric: self.name.clone(), cause: cause.to_string() }),
        }
    }

    /// Checks the spec, and returns the shape that it gives a metric of `kind`: the name, kind, labels and
    /// buckets, which together decide how the series are stored.
    pub(crate) fn shape(&self, kind: Kind) -> Result<Shape, SpecError> {
        check_name(&self.name, "a metric's name", "_:")?;
        self.check_labels(kind)?;
        self.check_buckets(kind)?;
        self.check_native(kind)?;
        self.check_exemplar(kind)?;
        self.check_limits()?;
        Ok(Shape {
            name: self.name.clone(),
            kind,
            labels: self.labels.clone(),
            bounds: self.spell_bounds(kind)?,
            native: self.native_schema(),
        })
    }

    /// Returns the `le` label of each finite bound.
    fn spell_bounds(&self, kind: Kind) -> Result<Vec<String>, SpecError> {
        let bounds = self.bounds(kind);
        let Some(labels) = &self.bound_labels else {
            return Ok(bounds.iter().copied().map(float_to_string).collect());
        };
        let parsed = labels.iter().filter_map(|label| label.parse::<f64>().ok());
        let numbers: Vec<f64> = parsed.filter(|number| number.is_finite()).collect();
        let has_one_for_each_bound = labels.len() == bounds.len() && numbers.len() == bounds.len();
        if !has_one_for_each_bound || !numbers.is_sorted_by(|previous, next| previous < next) {
            return Err(SpecError::InvalidBoundLabels);
        }
        Ok(labels.clone())
    }

    fn check_labels(&self, kind: Kind) -> Result<(), SpecError> {
        if self.labels.len() > MAX_LABELS {
            return Err(SpecError::TooManyLabels);
        }
        for (index, label) in self.labels.iter().enumerate() {
            check_name(label, &format!("the label name {label:?}"), "_")?;
            if let Some(reservation) = self.reservation_of(label, kind) {
                return Err(SpecError::ReservedLabel { label: label.clone(), reservation });
            }
            if self.labels[..index].contains(label) {
                return Err(SpecError::DuplicateLabel(label.clone()));
            }
        }
        // A write that cannot have a series of its own goes to an overflow series. The kept labels are those
        // whose values the overflow series still has.
        for label in &self.kept_labels {
            if !self.labels.contains(label) {
                return Err(SpecError::UnknownKeptLabel(label.clone()));
            }
        }
        Ok(())
    }

    /// Returns why this metric may not have a label called `label`, or `None` if it may.
    fn reservation_of(&self, label: &str, kind: Kind) -> Option<Reservation> {
        let is_flushed_gauge = self.flush.is_some() && matches!(kind, Kind::Gauge | Kind::InFlight);
        match label {
            "overflow" if kind != Kind::Event => Some(Reservation::Overflow),
            "le" if kind == Kind::Histogram => Some(Reservation::BucketBound),
            "quantile" if kind == Kind::Summary => Some(Reservation::Quantile),
            "instance" if is_flushed_gauge => Some(Reservation::Instance),
            _ if label.starts_with("__") => Some(Reservation::PrometheusInternal),
            _ => None,
        }
    }

    fn check_buckets(&self, kind: Kind) -> Result<(), SpecError> {
        let Some(bounds) = &self.buckets else {
            return Ok(());
        };
        if kind != Kind::Histogram {
            return Err(SpecError::BucketsOnOtherKind);
        }
        if bounds.is_empty() {
            return Err(SpecError::NoBuckets);
        }
        if bounds.len() > MAX_BUCKETS {
            return Err(SpecError::TooManyBuckets);
        }
        if bounds.iter().any(|bound| !bound.is_finite()) {
            return Err(SpecError::BoundNotFinite);
        }
        for (&previous, &next) in bounds.iter().zip(&bounds[1..]) {
            if previous >= next {
                return Err(SpecError::BoundsNotAscending { previous, next });
            }
        }
        Ok(())
    }

    /// Checks the factor of a native histogram: the largest ratio between the bounds of neighbouring buckets.
    fn check_native(&self, kind: Kind) -> Result<(), SpecError> {
        let Some(factor) = self.native_factor else {
            return Ok(());
        };
        if kind != Kind::Histogram {
            return Err(SpecError::NativeOnOtherKind);
        }
        if !factor.is_finite() || factor <= 1.0 {
            return Err(SpecError::InvalidNativeFactor);
        }
        Ok(())
    }

    fn check_exemplar(&self, kind: Kind) -> Result<(), SpecError> {
        let Some(label) = &self.exemplar_label else {
            return Ok(());
        };
        if !matches!(kind, Kind::Counter | Kind::Histogram) {
            return Err(SpecError::ExemplarOnOtherKind);
        }
        if label.len() > MAX_LABEL_NAME_BYTES {
            return Err(SpecError::ExemplarLabelTooLong);
        }
        check_name(label, "an exemplar's label name", "_")
    }

    /// Checks the settings whose limits are the same for every kind of metric.
    fn check_limits(&self) -> Result<(), SpecError> {
        if self.help.as_ref().is_some_and(|help| help.len() > MAX_HELP_BYTES) {
            return Err(SpecError::HelpTooLong);
        }
        if self.expire == Some(Duration::ZERO) {
            return Err(SpecError::ZeroExpire);
        }
        if let Some(resolution) = self.flush {
            let is_in_range = (MIN_RESOLUTION..=MAX_RESOLUTION).contains(&resolution);
            let is_whole_milliseconds = resolution.subsec_nanos().is_multiple_of(1_000_000);
            if !is_in_range || !is_whole_milliseconds {
                return Err(SpecError::InvalidResolution);
            }
        }
        if self.max_series == Some(0) {
            return Err(SpecError::ZeroMaxSeries);
        }
        Ok(())
    }
}

/// Checks that `name` is a name that Prometheus accepts: ASCII letters, digits and the characters in
/// `punctuation`, with no digit at the start. `subject` is what the error calls the name.
pub(crate) fn check_name(name: &str, subject: &str, punctuation: &'static str) -> Result<(), SpecError> {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || punctuation.contains(character);
    // This is false for an empty name too.
    let starts_well = name.starts_with(|character: char| !character.is_ascii_digit());
    if !starts_well || !name.chars().all(is_allowed) {
        return Err(SpecError::MalformedName { subject: subject.to_owned(), punctuation });
    }
    if name.len() > MAX_NAME_BYTES {
        return Err(SpecError::NameTooLong { subject: subject.to_owned() });
    }
    Ok(())
}
