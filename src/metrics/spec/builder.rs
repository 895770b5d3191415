//! [`Spec`] and its builder methods. The methods accept any input, and the spec is [checked](super::check) as
//! a whole when its metric is declared.

use std::time::Duration;

use crate::format::kind::Kind;
use crate::format::native::NativeSchema;

const DEFAULT_MAX_SERIES: u32 = 100_000;
/// These are the default bounds of nginx-lua-prometheus, so that its users' dashboards carry over.
const DEFAULT_BUCKETS: [f64; 19] =
    [0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.2, 0.3, 0.4, 0.5, 0.75, 1., 1.5, 2., 3., 4., 5., 10.];

/// A metric's name, labels and limits. Pass it to a method such as
/// [`Metrics::counter`](crate::Metrics::counter) to declare the metric.
///
/// A metric keeps its values when it is declared again, as at a reload or a restart, for as long as its name,
/// kind, labels and buckets stay the same. The other settings can change freely.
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
    /// The labels that overflow series keep.
    pub(crate) kept_labels: Vec<String>,
    /// A histogram's upper bounds, or `None` for [`DEFAULT_BUCKETS`].
    pub(super) buckets: Option<Vec<f64>>,
    /// How long a series lasts without a write, or `None` for no limit.
    pub(crate) expire: Option<Duration>,
    pub(crate) max_series: Option<u32>,
    /// Whether the series may use the zone's reserve once the rest of the zone is full.
    pub(crate) essential: bool,
    /// The length of the metric's windows in the store, or `None` if it is not flushed.
    pub(crate) flush: Option<Duration>,
    /// The largest ratio between the bounds of neighbouring native buckets, if there are to be any.
    pub(super) native_factor: Option<f64>,
    /// The name of the exemplars' label, if there are to be exemplars.
    pub(crate) exemplar_label: Option<String>,
    /// How each of `buckets` is spelled in its `le` label, or `None` for the usual spelling.
    pub(super) bound_labels: Option<Vec<String>>,
    /// Whether a histogram records negative values even if it has no negative bound.
    pub(crate) allows_negative_values: bool,
    /// Whether a metric without labels has no series until it is written.
    pub(crate) is_lazy: bool,
}

impl Spec {
    /// Starts the spec of a metric called `name`, with no labels.
    pub fn new(name: impl Into<String>) -> Spec {
        Spec {
            name: name.into(),
            help: None,
            labels: Vec::new(),
            kept_labels: Vec::new(),
            buckets: None,
            expire: None,
            max_series: Some(DEFAULT_MAX_SERIES),
            essential: false,
            flush: None,
            native_factor: None,
            exemplar_label: None,
            bound_labels: None,
            allows_negative_values: false,
            is_lazy: false,
        }
    }

    /// Sets the text of the `# HELP` line, which may have up to 4,096 bytes.
    #[must_use]
    pub fn help(mut self, text: impl Into<String>) -> Spec {
        self.help = Some(text.into());
        self
    }

    /// Sets the names of the metric's labels, or of an event's fields. There may be up to 32, and each
    /// write gives their values in the same order.
    #[must_use]
    pub fn labels(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Spec {
        self.labels = names.into_iter().map(Into::into).collect();
        self
    }

    /// Chooses the labels that overflow series keep. Pick labels with few values, such as a status code.
    /// [`Spec::max_series`] explains overflow.
    #[must_use]
    pub fn keep(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Spec {
        self.kept_labels = names.into_iter().map(Into::into).collect();
        self
    }

    /// Sets a histogram's upper bounds: up to 128 finite numbers, in ascending order. The default has 19
    /// bounds, from 0.005 to 10.
    #[must_use]
    pub fn buckets(mut self, bounds: impl IntoIterator<Item = f64>) -> Spec {
        // Adding zero turns -0 into 0. The two are the same bound, and must get the same `le` label.
        self.buckets = Some(bounds.into_iter().map(|bound| bound + 0.0).collect());
        self
    }

    /// Gives a histogram Prometheus's native buckets as well. Each bound is at most `factor` times the
    /// one before. Only scrapes in the protobuf format carry native buckets.
    ///
    /// The usual factor is 1.1. A series then takes 1.5 KB more, and has room for enough buckets to cover
    /// seven powers of ten, such as 0.001 to 10,000. A bucket takes room only once a value falls in it, so
    /// the range is not fixed in advance. Once that room is used up, a value that needs another bucket is
    /// counted in the nearest bucket that the series has.
    #[must_use]
    pub fn native(mut self, factor: f64) -> Spec {
        self.native_factor = Some(factor);
        self
    }

    /// Lets a counter or a histogram keep exemplars. An exemplar is one recent write, with a piece of text
    /// that identifies it. The text is the value of one label called `label`, such as `trace_id`.
    #[must_use]
    pub fn exemplar(mut self, label: impl Into<String>) -> Spec {
        self.exemplar_label = Some(label.into());
        self
    }

    /// Lets [`Reclaim`](crate::Reclaim) remove a series that has not been written for this long. By
    /// default, series never expire.
    #[must_use]
    pub fn expire(mut self, after: Duration) -> Spec {
        self.expire = Some(after);
        self
    }

    /// Limits how many series the metric may have. The default is 100,000, and `None` means no limit.
    ///
    /// At the limit, or when the zone is full, a write that would create a series goes to an *overflow
    /// series* instead. That series has the label `overflow="true"`, and of the metric's own labels only
    /// those in [`Spec::keep`]. Once the metric has 100 overflow series, writes that would need another
    /// go to an overflow series with none of the metric's labels.
    #[must_use]
    pub fn max_series(mut self, limit: impl Into<Option<u32>>) -> Spec {
        self.max_series = limit.into();
        self
    }

    /// Lets the metric create series even when the zone is full for other metrics, in space that the zone
    /// keeps in reserve. It also removes the limit on the number of series.
    ///
    /// Use this only if no client can choose the label values. Otherwise a client could use up that reserve,
    /// which the built-in metrics need too.
    #[must_use]
    pub fn essential(mut self) -> Spec {
        self.essential = true;
        self.max_series = None;
        self
    }

    /// Has a reader's [`Flush`](crate::Flush) also write the metric to the store, where it is added up in
    /// windows of the length `resolution`. The length must be a whole number of milliseconds.
    ///
    /// Adding or changing this setting keeps the metric's values.
    #[must_use]
    pub fn flush(mut self, resolution: Duration) -> Spec {
        self.flush = Some(resolution);
        self
    }

    pub(crate) fn has_labels(&self) -> bool {
        !self.labels.is_empty()
    }

    /// Returns the finite upper bounds that a metric of `kind` gets. Only a histogram has any.
    pub(crate) fn bounds(&self, kind: Kind) -> &[f64] {
        if kind != Kind::Histogram {
            return &[];
        }
        self.buckets.as_deref().unwrap_or(&DEFAULT_BUCKETS)
    }

    /// Returns the resolution of the native buckets, or `None` if there are to be none.
    pub(crate) fn native_schema(&self) -> Option<NativeSchema> {
        self.native_factor.map(NativeSchema::from_factor)
    }
}

/// These methods let the Lua module behave as the library that it replaces does. They are not part of the
/// public API.
#[doc(hidden)]
impl Spec {
    /// Like [`Spec::buckets`], but each bound comes with the text of its `le` label.
    #[must_use]
    pub fn labelled_buckets(mut self, buckets: impl IntoIterator<Item = (f64, String)>) -> Spec {
        let (bounds, labels): (Vec<f64>, Vec<String>) = buckets.into_iter().unzip();
        self.bound_labels = Some(labels);
        self.buckets(bounds)
    }

    /// Lets a histogram record negative values, even if it has no negative bound.
    #[must_use]
    pub fn allow_negative_values(mut self) -> Spec {
        self.allows_negative_values = true;
        self
    }

    /// Leaves a metric without labels out of scrapes until it is written, and again once it has been deleted.
    /// By default such a metric is shown at 0.
    #[must_use]
    pub fn lazy(mut self) -> Spec {
        self.is_lazy = true;
        self
    }
}
