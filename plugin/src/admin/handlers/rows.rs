//! `/api/v1/query` and `/api/v1/events`: reading the rows that the store holds.
//!
//! The store (memory or Redis) adds up each flushed series over *windows* of time, whose length is the
//! metric's *resolution*. A *row* is one series in one window, or one event. Rows stay in the store until
//! they are *shipped* to a sink, such as a file.
//!
//! The doc comments on the handlers and on their parameters are published in the OpenAPI description.

use shmeter::FlushHandle;
use shmeter::query::{MAX_ROWS, Query, Step};
use shmeter::store::Millis;
use utoipa::IntoParams;

use crate::admin::api_types::rows::{EventRow, EventsResponse, QueryResponse, SeriesRow};
use crate::admin::error::ApiError;
use crate::admin::openapi_components::{
    AccessErrors, BadParameter, StoreDown, field_filter_schema, label_filter_schema,
};
use crate::admin::parameters::{ParameterError, QueryParameters};
use crate::admin::reply::Reply;
use crate::admin::state::AdminState;
use crate::syntax::values::parse_time;

/// The default of the `limit` parameter of [`list_events`].
pub(in crate::admin) const DEFAULT_EVENT_LIMIT: usize = 100;

/// The query parameters of [`query_rows`].
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct QueryRowsParams {
    /// The metric's name.
    metric: String,
    /// The start of the time range, in Unix milliseconds or RFC 3339.
    #[param(value_type = Option<String>)]
    from: Millis,
    /// The end of the time range, which is exclusive, in Unix milliseconds or RFC 3339.
    #[param(value_type = Option<String>)]
    to: Millis,
    /// Each parameter of the form `label.NAME=VALUE` selects the series whose label has that value.
    #[param(schema_with = label_filter_schema)]
    labels: Vec<(String, String)>,
    /// A comma-separated list of labels. Series that agree on these labels are added up. If the list is
    /// empty, all series are added up.
    by: Option<String>,
    /// Adds up windows into longer ones. It is `all`, or a multiple of the metric's resolution such as `5m`.
    #[param(value_type = Option<String>)]
    step: Option<Step>,
    /// Keeps only this many label sets, starting with the greatest.
    #[param(minimum = 1, maximum = 100000)]
    top: Option<usize>,
}

impl QueryRowsParams {
    fn parse(mut query: QueryParameters) -> Result<QueryRowsParams, ParameterError> {
        let metric = query.take_required("metric")?;
        let range = query.take_time_range()?;
        let labels = query.take_labels();
        let by = query.take_optional("by")?;
        let step = query.take_parsed("step", "\"all\" or a time, such as 5m", parse_step)?;
        let top = query.take_count("top", 1..=MAX_ROWS)?;
        query.reject_remaining("metric, from, to, label.NAME, by, step or top")?;
        Ok(QueryRowsParams { metric, from: range.start, to: range.end, labels, by, step, top })
    }

    fn into_store_query(self) -> Query {
        let mut query = Query::new(self.metric).windows(self.from..self.to);
        for (name, value) in self.labels {
            query = query.label(name, value);
        }
        if let Some(by) = self.by {
            let label_names = by.split(',').map(str::trim).filter(|name| !name.is_empty());
            query = query.by(label_names);
        }
        if let Some(step) = self.step {
            query = query.step(step);
        }
        if let Some(top) = self.top {
            query = query.top(top);
        }
        query
    }
}

fn parse_step(text: &str) -> Option<Step> {
    if text == "all" { Some(Step::All) } else { parse_time(text).map(Step::Every) }
}

/// Query the rows that the store holds for a metric
#[utoipa::path(
    get,
    path = "/api/v1/query",
    operation_id = "query",
    tag = "store",
    params(QueryRowsParams),
    responses(
        (
            status = 200,
            description = "The rows that have not been shipped yet, from all the hosts that share the store.",
            body = inline(QueryResponse<SeriesRow>),
        ),
        BadParameter,
        AccessErrors,
        StoreDown,
    ),
)]
pub(in crate::admin) async fn query_rows(
    state: &AdminState,
    query: QueryParameters,
) -> Result<Reply, ApiError> {
    let store_query = QueryRowsParams::parse(query)?.into_store_query();
    let read = move |store: &FlushHandle| {
        let rows = store.query(&store_query)?;
        // The JSON can be large, so it is built in this closure, which runs off the thread that serves HTTP.
        Ok(Reply::json(&QueryResponse { rows }))
    };
    state.store.run(read).await
}

/// The query parameters of [`list_events`].
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct ListEventsParams {
    /// The metric's name.
    metric: String,
    /// The start of the time range, in Unix milliseconds or RFC 3339.
    #[param(value_type = Option<String>)]
    from: Millis,
    /// The end of the time range, which is exclusive, in Unix milliseconds or RFC 3339.
    #[param(value_type = Option<String>)]
    to: Millis,
    /// Each parameter of the form `field.NAME=VALUE` selects the events whose field has that value.
    #[param(schema_with = field_filter_schema)]
    fields: Vec<(String, String)>,
    /// The greatest number of events to list.
    #[param(minimum = 0, maximum = 100000, default = 100)]
    limit: Option<usize>,
}

impl ListEventsParams {
    fn parse(mut query: QueryParameters) -> Result<ListEventsParams, ParameterError> {
        let metric = query.take_required("metric")?;
        let range = query.take_time_range()?;
        let fields = query.take_fields();
        // A limit of 0 is allowed. The response then has only `pending`, the number of waiting events.
        let limit = query.take_count("limit", 0..=MAX_ROWS)?;
        query.reject_remaining("metric, from, to, field.NAME or limit")?;
        Ok(ListEventsParams { metric, from: range.start, to: range.end, fields, limit })
    }
}

/// List the events that the store holds for a metric
#[utoipa::path(
    get,
    path = "/api/v1/events",
    operation_id = "events",
    tag = "store",
    params(ListEventsParams),
    responses(
        (
            status = 200,
            description = "The events that have not been shipped yet, oldest first.",
            body = inline(EventsResponse<EventRow>),
        ),
        BadParameter,
        AccessErrors,
        StoreDown,
    ),
)]
pub(in crate::admin) async fn list_events(
    state: &AdminState,
    query: QueryParameters,
) -> Result<Reply, ApiError> {
    let params = ListEventsParams::parse(query)?;
    let limit = params.limit.unwrap_or(DEFAULT_EVENT_LIMIT);
    let read = move |store: &FlushHandle| {
        let found =
            store.events_with_fields(&params.metric, params.from..params.to, &params.fields, limit)?;
        Ok(Reply::json(&EventsResponse { pending: found.pending, events: found.events }))
    };
    state.store.run(read).await
}
