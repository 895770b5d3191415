//! The JSON body of `GET /api/v1/labels`, which shows which label gives a metric its many series.
//!
//! The doc comments on these types are published in the OpenAPI description.
//!
//! An *overflow series* collects the writes for which a metric could not create a new series, for example
//! because it has reached `max_series`.

use serde::{Deserialize, Serialize};
use shmeter::{Cardinality, LabelCardinality, ValueCardinality};
use utoipa::ToSchema;

/// The cardinality of each label of one metric.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Labels {
    /// The metric's name.
    pub metric: String,
    /// The number of series that the metric has. Overflow series count here, but not under `labels`.
    pub series: u64,
    /// The metric's labels, starting with the label that has the most values.
    pub labels: Vec<Label>,
}

/// The values of one label.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Label {
    /// The label's name.
    pub name: String,
    /// The number of different values that the label has.
    pub values: u64,
    /// If this is false, `values` is an estimate, and `top` may lack rare values.
    pub exact: bool,
    /// The most common values, starting with the value that the most series have.
    pub top: Vec<LabelValue>,
}

/// One value of a label.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LabelValue {
    /// The value, which may be empty.
    pub value: String,
    /// The number of series that have this value.
    pub series: u64,
}

impl From<Cardinality> for Labels {
    fn from(cardinality: Cardinality) -> Labels {
        Labels {
            metric: cardinality.metric,
            series: cardinality.series,
            labels: cardinality.labels.into_iter().map(Label::from).collect(),
        }
    }
}

impl From<LabelCardinality> for Label {
    fn from(label: LabelCardinality) -> Label {
        Label {
            name: label.name,
            values: label.values,
            exact: label.exact,
            top: label.top.into_iter().map(LabelValue::from).collect(),
        }
    }
}

impl From<ValueCardinality> for LabelValue {
    fn from(value: ValueCardinality) -> LabelValue {
        LabelValue { value: value.value, series: value.series }
    }
}
