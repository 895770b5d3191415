//! `/api/v1/labels` and `/api/v1/series`: finding out why a metric has many series, and removing series.
//!
//! Both endpoints work on the zone, which is the shared-memory file that holds the metrics. `state.executor`
//! is the queue of the one thread that walks the zone for all requests.
//!
//! The doc comments on the handlers and on their parameters are published in the OpenAPI description.

use shmeter::Metrics;
use utoipa::IntoParams;

use crate::admin::api_types::common::Deleted;
use crate::admin::api_types::labels::Labels;
use crate::admin::error::ApiError;
use crate::admin::openapi_components::{AccessErrors, BadParameter, ZoneUnreadable, label_filter_schema};
use crate::admin::parameters::{DEFAULT_TOP, MAX_TOP, ParameterError, QueryParameters};
use crate::admin::reply::Reply;
use crate::admin::state::AdminState;

/// The query parameters of [`labels`].
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct LabelsParams {
    /// The metric's name.
    metric: String,
    /// How many of each label's most common values to list.
    #[param(minimum = 1, maximum = 100, default = 10)]
    top: Option<usize>,
}

impl LabelsParams {
    fn parse(mut query: QueryParameters) -> Result<LabelsParams, ParameterError> {
        let metric = query.take_required("metric")?;
        let top = query.take_count("top", 1..=MAX_TOP)?;
        query.reject_remaining("metric or top")?;
        Ok(LabelsParams { metric, top })
    }
}

/// Count the values of each label of a metric
#[utoipa::path(
    get,
    path = "/api/v1/labels",
    operation_id = "labels",
    tag = "zone",
    params(LabelsParams),
    responses(
        (status = 200, description = "How many values each label has, and the most common.", body = Labels),
        BadParameter,
        AccessErrors,
        ZoneUnreadable,
    ),
)]
pub(in crate::admin) async fn labels(state: &AdminState, query: QueryParameters) -> Result<Reply, ApiError> {
    let params = LabelsParams::parse(query)?;
    let top = params.top.unwrap_or(DEFAULT_TOP);
    let result = state.executor.run(move |metrics| metrics.cardinality(&params.metric, top)).await?;
    let cardinality = result.map_err(|error| to_api_error(state, error))?;
    Ok(Reply::json(&Labels::from(cardinality)))
}

/// The query parameters of [`delete_series`].
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct DeleteSeriesParams {
    /// The metric's name.
    metric: String,
    /// Each parameter of the form `label.NAME=VALUE` selects the series whose label has that value.
    #[param(schema_with = label_filter_schema)]
    labels: Vec<(String, String)>,
}

impl DeleteSeriesParams {
    fn parse(mut query: QueryParameters) -> Result<DeleteSeriesParams, ParameterError> {
        let metric = query.take_required("metric")?;
        let labels = query.take_labels();
        // Ignoring a misspelt `label.NAME` parameter would delete every series of the metric.
        query.reject_remaining("one metric and any label.NAME")?;
        Ok(DeleteSeriesParams { metric, labels })
    }
}

/// Remove series of a metric
///
/// If no label is given, all of the metric's series are removed. The conf must have `admin on`.
#[utoipa::path(
    delete,
    path = "/api/v1/series",
    operation_id = "deleteSeries",
    tag = "zone",
    params(DeleteSeriesParams),
    responses(
        (status = 200, description = "The number of series that were removed.", body = Deleted),
        BadParameter,
        AccessErrors,
        ZoneUnreadable,
    ),
)]
pub(in crate::admin) async fn delete_series(
    state: &AdminState,
    query: QueryParameters,
) -> Result<Reply, ApiError> {
    let params = DeleteSeriesParams::parse(query)?;
    let delete = move |metrics: &Metrics| {
        let labels: Vec<(&str, &str)> =
            params.labels.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        metrics.delete(&params.metric, &labels)
    };
    let result = state.executor.run(delete).await?;
    let deleted = result.map_err(|error| to_api_error(state, error))?;
    Ok(Reply::json(&Deleted { deleted }))
}

/// Converts an error from the zone. A scrape shows a few built-in gauges that are not stored in the zone, and
/// it would be confusing to call those unknown. So if the zone lacks a metric whose name has the built-in
/// prefix, the error says that the metric is not in the zone.
fn to_api_error(state: &AdminState, error: shmeter::Error) -> ApiError {
    let builtin_prefix = state.conf.metrics.prefix.as_str();
    match error {
        shmeter::Error::UnknownMetric { metric, .. } if metric.starts_with(builtin_prefix) => {
            ApiError::MetricNotInZone { metric }
        }
        other => ApiError::Rejected(other),
    }
}
