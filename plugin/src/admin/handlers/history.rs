//! `/api/v1/history`: the traffic over time, with the instance's reloads, restarts and faults.
//!
//! The doc comments on the handler and on its parameters are published in the OpenAPI description.

use std::time::Duration;

use utoipa::IntoParams;

use crate::admin::api_types::history::History;
use crate::admin::error::ApiError;
use crate::admin::history::MAX_RANGE;
use crate::admin::openapi_components::{AccessErrors, BadParameter, ZoneUnreadable};
use crate::admin::parameters::{ParameterError, QueryParameters};
use crate::admin::reply::Reply;
use crate::admin::state::AdminState;
use crate::admin::time::now_unix_millis;
use crate::syntax::values;

const DEFAULT_RANGE: Duration = Duration::from_secs(3600);

/// The query parameters of [`history`].
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct HistoryParams {
    /// How far back to go, as a time in the conf's form, such as `90s`, `15m` or `1d`. The most is 24 hours.
    #[param(value_type = Option<String>, default = "1h")]
    range: Option<Duration>,
}

impl HistoryParams {
    fn parse(mut query: QueryParameters) -> Result<HistoryParams, ParameterError> {
        let parse =
            |text: &str| values::parse_time(text).filter(|&range| !range.is_zero() && range <= MAX_RANGE);
        let range = query.take_parsed("range", "a time such as 15m, above 0 and at most 24h", parse)?;
        query.reject_remaining("range")?;
        Ok(HistoryParams { range })
    }
}

/// Get the traffic over time, and the reloads, restarts and faults
#[utoipa::path(
    get,
    path = "/api/v1/history",
    operation_id = "history",
    tag = "instance",
    params(HistoryParams),
    responses(
        (
            status = 200,
            description = "The steps are 10 seconds long for a range of up to an hour, and otherwise 5 minutes.",
            body = History,
        ),
        BadParameter,
        AccessErrors,
        ZoneUnreadable,
    ),
)]
pub(in crate::admin) async fn history(state: &AdminState, query: QueryParameters) -> Result<Reply, ApiError> {
    let range = HistoryParams::parse(query)?.range.unwrap_or(DEFAULT_RANGE);
    let monitor = state.monitor.clone();
    // Samples are recorded on the executor's thread, so a job there never finds a point half written.
    let job = state.executor.run(move |_| match &monitor.history {
        Ok(file) => Ok(Reply::json(&file.read(now_unix_millis(), range))),
        Err(error) => Err(ApiError::NoHistory { cause: error.to_string() }),
    });
    job.await?
}
