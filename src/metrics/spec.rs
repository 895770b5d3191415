//! What a metric is declared with.

use std::time::Duration;

use super::exemplar;
use crate::Error;
use crate::format::kind::Kind;
use crate::format::limits::{MAX_BUCKETS, MAX_LABELS};
use crate::format::native::NativeSchema;
use crate::format::shape::Shape;
use crate::util::float::float_to_string;

const MAX_NAME_BYTES: usize = 256;
const MAX_HELP_BYTES: usize = 4096;
const MAX_RESOLUTION: Duration = Duration::from_secs(366 * 86_400);
const DEFAULT_MAX_SERIES: u32 = 100_000;
/// The bounds that nginx-lua-prometheus uses, so that its users' dashboards carry over.
const DEFAULT_BUCKETS: [f64; 19] =
    [0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.2, 0.3, 0.4, 0.5, 0.75, 1., 1.5, 2., 3., 4., 5., 10.];

/// A metric's name, labels and limits.
///
/// A metric keeps its values for as long as its name, kind, labels and buckets stay the same.
///
/// ```
/// # use std::time::Duration;
/// let spec = shmeter::Spec::new("api_requests_total")
///     .help("Requests by tenant and status.")
///     .labels(["tenant", "status"])
///     .keep(["status"])
///     .expire(Duration::from_secs(600));
/// ```
#[derive(Clone, Debug)]
pub struct Spec {
    pub(crate) name: String,
    pub(crate) help: Option<String>,
    pub(crate) labels: Vec<String>,
    pub(crate) kept: Vec<String>,
    buckets: Option<Vec<f64>>,
    pub(crate) expire: Option<Duration>,
    pub(crate) max_series: Option<u32>,
    pub(crate) essential: bool,
    pub(crate) flush: Option<Duration>,
    native: Option<f64>,
    pub(crate) exemplar: Option<String>,
}

impl Spec {
    /// A metric called `name`, with no labels.
    pub fn new(name: impl Into<String>) -> Spec {
        Spec {
            name: name.into(),
            help: None,
            labels: Vec::new(),
            kept: Vec::new(),
            buckets: None,
            expire: None,
            max_series: Some(DEFAULT_MAX_SERIES),
            essential: false,
            flush: None,
            native: None,
            exemplar: None,
        }
    }

    /// The help line, of at most 4,096 bytes.
    #[must_use]
    pub fn help(mut self, text: impl Into<String>) -> Spec {
        self.help = Some(text.into());
        self
    }

    /// The names of up to 32 labels, or an event's fields, in the order in which writes give their values.
    #[must_use]
    pub fn labels(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Spec {
        self.labels = names.into_iter().map(Into::into).collect();
        self
    }

    /// The labels that overflow series keep, such as a status. See [`Spec::max_series`].
    #[must_use]
    pub fn keep(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Spec {
        self.kept = names.into_iter().map(Into::into).collect();
        self
    }

    /// A histogram's upper bounds: up to 128, ascending. The default runs from 0.005 to 10.
    #[must_use]
    pub fn buckets(mut self, bounds: impl IntoIterator<Item = f64>) -> Spec {
        // Adding zero turns -0 into 0, which is the same bound.
        self.buckets = Some(bounds.into_iter().map(|bound| bound + 0.0).collect());
        self
    }

    /// Gives a histogram Prometheus's native buckets too, each at most `factor` times as high as the
    /// one before. The usual is 1.1, at which a series takes 1.5 KB more. Only protobuf carries them.
    ///
    /// At that factor a series has room for seven powers of ten, wherever those lie. Once that is
    /// taken, a value that needs another bucket counts in the nearest one that there is.
    #[must_use]
    pub fn native(mut self, factor: f64) -> Spec {
        self.native = Some(factor);
        self
    }

    /// Lets a counter or a histogram keep exemplars, with one label of this name, such as `trace_id`.
    #[must_use]
    pub fn exemplar(mut self, label: impl Into<String>) -> Spec {
        self.exemplar = Some(label.into());
        self
    }

    /// Lets [`Reclaim`](crate::Reclaim) remove a series that has not been written for this long.
    #[must_use]
    pub fn expire(mut self, after: Duration) -> Spec {
        self.expire = Some(after);
        self
    }

    /// A cap on the metric's series: 100,000 by default, and none for `None`.
    ///
    /// Past the cap, or in a full zone, a write to a new series goes to one labelled
    /// `overflow="true"`. That has only the [kept](Spec::keep) labels, or none once the metric has
    /// 100 such series.
    #[must_use]
    pub fn max_series(mut self, cap: impl Into<Option<u32>>) -> Spec {
        self.max_series = cap.into();
        self
    }

    /// Lets the metric's series use the zone's reserve when the rest is full, with no cap.
    ///
    /// This is for labels that no client can choose. Any others could use the reserve up.
    #[must_use]
    pub fn essential(mut self) -> Spec {
        self.essential = true;
        self.max_series(None)
    }

    /// Has a reader's [`Flush`](crate::Flush) write the metric to the store too, in windows of this
    /// length, which is whole milliseconds. Adding or changing this keeps the metric's values.
    #[must_use]
    pub fn flush(mut self, resolution: Duration) -> Spec {
        self.flush = Some(resolution);
        self
    }

    /// Checks a metric of `kind` by itself. [`Schema`](crate::Schema) checks it against others.
    pub fn check(&self, kind: Kind) -> Result<(), Error> {
        self.shape(kind).map(drop).map_err(|cause| Error::Invalid { metric: self.name.clone(), cause })
    }

    pub(crate) fn bounds(&self, kind: Kind) -> &[f64] {
        if kind == Kind::Histogram { self.buckets.as_deref().unwrap_or(&DEFAULT_BUCKETS) } else { &[] }
    }

    /// The shape of such a metric, or what is wrong with it.
    pub(crate) fn shape(&self, kind: Kind) -> Result<Shape, String> {
        check_name(&self.name, "a metric's name", "_:")?;
        self.check_labels(kind)?;
        self.check_buckets(kind)?;
        self.check_extras(kind)?;
        if self.help.as_ref().is_some_and(|help| help.len() > MAX_HELP_BYTES) {
            return Err(format!("the help text is over the limit of {MAX_HELP_BYTES} bytes"));
        }
        if self.expire.is_some_and(|after| after.is_zero()) {
            return Err("expire must be above zero".into());
        }
        if self.flush.is_some_and(|length| {
            !(Duration::from_millis(1)..=MAX_RESOLUTION).contains(&length)
                || !length.subsec_nanos().is_multiple_of(1_000_000)
        }) {
            return Err("flush must be whole milliseconds, from 1 to the limit of 366 days".into());
        }
        if self.max_series == Some(0) {
            return Err("max_series must be above zero".into());
        }
        let bounds = self.bounds(kind).iter().map(|&bound| float_to_string(bound)).collect();
        Ok(Shape {
            name: self.name.clone(),
            kind,
            labels: self.labels.clone(),
            bounds,
            native: self.native_schema(),
        })
    }

    pub(crate) fn native_schema(&self) -> Option<NativeSchema> {
        self.native.map(NativeSchema::of)
    }

    fn check_extras(&self, kind: Kind) -> Result<(), String> {
        Err(match (self.native, &self.exemplar) {
            (Some(_), _) if kind != Kind::Histogram => "only a histogram has native buckets".into(),
            (Some(factor), _) if !(factor > 1.0 && factor.is_finite()) => {
                "the native factor must be above 1".into()
            }
            (_, Some(_)) if !matches!(kind, Kind::Counter | Kind::Histogram) => {
                "only a counter or a histogram has exemplars".into()
            }
            (_, Some(label)) if label.len() > exemplar::MAX_NAME_BYTES => {
                format!("an exemplar's label name is over the limit of {} bytes", exemplar::MAX_NAME_BYTES)
            }
            (_, label) => {
                return label.iter().try_for_each(|label| check_name(label, "an exemplar's label name", "_"));
            }
        })
    }

    fn check_labels(&self, kind: Kind) -> Result<(), String> {
        if self.labels.len() > MAX_LABELS {
            return Err(format!("it has more than the limit of {MAX_LABELS} labels"));
        }
        for (index, label) in self.labels.iter().enumerate() {
            check_name(label, &format!("the label name {label:?}"), "_")?;
            let fault = match label.as_str() {
                "overflow" if kind != Kind::Event => "is reserved for the overflow series",
                "le" if kind == Kind::Histogram => "is reserved for a histogram's buckets",
                "quantile" if kind == Kind::Summary => "is reserved in a summary",
                "instance" if self.flush.is_some() && matches!(kind, Kind::Gauge | Kind::InFlight) => {
                    "is reserved in a flushed gauge, whose rows name their host with it"
                }
                _ if label.starts_with("__") => "starts with \"__\", which Prometheus reserves",
                _ if self.labels[..index].contains(label) => "is given twice",
                _ => continue,
            };
            return Err(format!("the label {label:?} {fault}"));
        }
        match self.kept.iter().find(|kept| !self.labels.contains(kept)) {
            Some(kept) => Err(format!("there is no label {kept:?} to keep")),
            None => Ok(()),
        }
    }

    fn check_buckets(&self, kind: Kind) -> Result<(), String> {
        let Some(bounds) = &self.buckets else { return Ok(()) };
        Err(match bounds.len() {
            _ if kind != Kind::Histogram => "only a histogram has buckets".into(),
            0 => "a histogram needs at least one bucket".into(),
            count if count > MAX_BUCKETS => format!("it has more than the limit of {MAX_BUCKETS} buckets"),
            _ if !bounds.iter().all(|bound| bound.is_finite()) => {
                "a bucket's bound must be finite; +Inf is always there".into()
            }
            _ => match bounds.windows(2).find(|pair| pair[0] >= pair[1]) {
                Some(pair) => format!("the buckets must ascend, but {} follows {}", pair[1], pair[0]),
                None => return Ok(()),
            },
        })
    }
}

pub(crate) fn check_name(name: &str, what: &str, marks: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || marks.contains(c);
    if !name.chars().all(allowed) || !name.starts_with(|c: char| !c.is_ascii_digit()) {
        return Err(format!("{what} must match [a-zA-Z{marks}][a-zA-Z0-9{marks}]*"));
    }
    if name.len() > MAX_NAME_BYTES {
        return Err(format!("{what} is over the limit of {MAX_NAME_BYTES} bytes"));
    }
    Ok(())
}
