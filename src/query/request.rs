//! What a query of the store asks for, and whether that makes sense for the metric that it names.

use std::ops::Range;
use std::time::Duration;

use crate::Error;
use crate::format::store_schema::StoreSchema;
use crate::ship::row::Row;
use crate::store::Millis;

/// The most rows in an answer. A query that would have more is an error.
pub const MAX_ROWS: usize = 100_000;

/// Which rows of a metric to read, and how to add them up.
///
/// By default the answer has one row for each series in each window.
#[derive(Clone, Debug)]
pub struct Query {
    pub(super) metric: String,
    pub(super) windows: Range<Millis>,
    /// A series must match all of these.
    filters: Vec<LabelFilter>,
    /// The labels to group by, or `None` to keep every series apart.
    pub(super) by: Option<Vec<String>>,
    /// `None` keeps every window apart.
    pub(super) step: Option<Step>,
    /// How many sets of labels to keep, greatest total first, or `None` to keep them all.
    pub(super) top: Option<usize>,
}

/// Picks the series in which the label `name` has this `value`.
#[derive(Clone, Debug)]
struct LabelFilter {
    name: String,
    value: String,
}

/// How much time one row of an answer covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// This length of time, which must be a multiple of the metric's resolution (the length of its windows).
    Every(Duration),
    /// All the windows that the query picks.
    All,
}

impl Query {
    /// Creates a query of the metric with this name.
    ///
    /// If the metric's labels, buckets or resolution have changed, the store may have it in several *shapes*,
    /// one for each version of the metric. The query reads them all.
    pub fn new(metric: impl Into<String>) -> Query {
        Query {
            metric: metric.into(),
            windows: Millis::ALL,
            filters: Vec::new(),
            by: None,
            step: None,
            top: None,
        }
    }

    /// Picks only the windows that start in this range.
    #[must_use]
    pub fn windows(self, windows: Range<Millis>) -> Query {
        Query { windows, ..self }
    }

    /// Picks only the series in which a label has this value. An empty value picks the series without the
    /// label. If this is called more than once, a series must match every call's label and value.
    #[must_use]
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Query {
        self.filters.push(LabelFilter { name: name.into(), value: value.into() });
        self
    }

    /// Adds up the series that agree on these labels, like `sum by` in PromQL. With no labels, this adds up
    /// all series.
    #[must_use]
    pub fn by(self, names: impl IntoIterator<Item = impl Into<String>>) -> Query {
        Query { by: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Adds up windows into longer steps. A gauge is not added up over time: each of its series gives its
    /// last value in the step.
    #[must_use]
    pub fn step(self, step: Step) -> Query {
        Query { step: Some(step), ..self }
    }

    /// Keeps only the `count` sets of labels that have the greatest totals over the whole answer, and puts
    /// the greatest first. Histograms and summaries are ranked by their number of observations, and
    /// gauges by their average value.
    #[must_use]
    pub fn top(self, count: usize) -> Query {
        Query { top: Some(count), ..self }
    }

    /// Checks the query's labels and step against `schemas`, which are all the shapes of its metric.
    pub(super) fn check(&self, schemas: &[StoreSchema]) -> Result<(), Error> {
        let filter_names = self.filters.iter().map(|filter| &filter.name);
        let group_names = self.by.as_deref().unwrap_or_default();
        for name in filter_names.chain(group_names) {
            // Any metric can have an overflow series, which takes the writes that get no series of their own.
            // That series has the label `overflow`, which no shape lists among its labels.
            let is_known =
                name == "overflow" || schemas.iter().any(|schema| schema.shape.labels.contains(name));
            if !is_known {
                return Err(Error::UnknownLabel { metric: self.metric.clone(), label: name.clone() });
            }
        }

        let Some(Step::Every(step)) = self.step else { return Ok(()) };
        for schema in schemas {
            let resolution = schema.resolution();
            let is_multiple = step.as_nanos().is_multiple_of(resolution.as_nanos().max(1));
            if step.is_zero() || !is_multiple {
                let cause = format!("the step must be a multiple of its windows of {resolution:?}");
                return Err(Error::Invalid { metric: self.metric.clone(), cause });
            }
        }
        Ok(())
    }

    /// Whether a row passes all of the query's label filters.
    pub(super) fn matches(&self, row: &Row) -> bool {
        self.filters.iter().all(|filter| {
            let value = row.labels.get(&filter.name).map_or("", String::as_str);
            value == filter.value
        })
    }
}

/// Returns the error for an answer that would have more than [`MAX_ROWS`] rows.
pub(super) fn too_many_rows(metric: &str) -> Error {
    let cause = format!("the answer is over the limit of {MAX_ROWS} rows; ask for fewer, or add them up");
    Error::Invalid { metric: metric.into(), cause }
}
