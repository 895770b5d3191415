//! `/api/v1/tenants`: the tenants (customers) that have used the most.
//!
//! Tenants are ranked by one *meter*, which is a quantity that the conf's `usage` block declares. A meter
//! is either a *flow*, which adds up over a UTC day, or a *stock*, which is a current level.
//!
//! The doc comments on the handler and on its parameters are published in the OpenAPI description.

use shmeter::FlushHandle;
use utoipa::IntoParams;

use crate::admin::api_types::usage::{Meter, MeterKind, TopTenants};
use crate::admin::error::ApiError;
use crate::admin::openapi_components::{AccessErrors, BadParameter, StoreDown, UsageNotFound};
use crate::admin::parameters::{DEFAULT_TOP, MAX_TOP, ParameterError, QueryParameters};
use crate::admin::ranking::Ranking;
use crate::admin::reply::Reply;
use crate::admin::state::AdminState;
use crate::config::UsageConf;

/// The query parameters of [`top_tenants`].
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct TopTenantsParams {
    /// The name of the flow or stock to rank by. The default is the first of `meters` in the response.
    #[param(rename = "by", value_type = Option<String>)]
    meter_index: Option<usize>,
    /// How many tenants to list.
    #[param(minimum = 1, maximum = 100, default = 10)]
    top: Option<usize>,
}

impl TopTenantsParams {
    /// Reads the parameters, and looks up the meter that `by` names in `meters`.
    fn parse(mut query: QueryParameters, meters: &[Meter]) -> Result<TopTenantsParams, ParameterError> {
        let find_meter = |name: &str| meters.iter().position(|meter| meter.name == name);
        let meter_index = query.take_parsed("by", "a flow or a stock of the conf", find_meter)?;
        let top = query.take_count("top", 1..=MAX_TOP)?;
        query.reject_remaining("by or top")?;
        Ok(TopTenantsParams { meter_index, top })
    }
}

/// List the tenants that have used the most
#[utoipa::path(
    get,
    path = "/api/v1/tenants",
    operation_id = "topTenants",
    tag = "usage",
    params(TopTenantsParams),
    responses(
        (
            status = 200,
            description = "A ranking that is up to a minute old. A flow is ranked by today's total.",
            body = TopTenants,
        ),
        BadParameter,
        AccessErrors,
        UsageNotFound,
        StoreDown,
    ),
)]
pub(in crate::admin) async fn top_tenants(
    state: &AdminState,
    query: QueryParameters,
) -> Result<Reply, ApiError> {
    let meters = declared_meters(state.usage_conf()?);
    let params = TopTenantsParams::parse(query, &meters)?;

    // One cached ranking covers every meter, so it serves any `by` and `top`.
    let cache = state.ranking_cache.clone();
    let flush_interval = state.conf.store.interval;
    let read = move |store: &FlushHandle| {
        cache.clear_if(Ranking::is_outdated);
        cache.get_or_compute(|| Ranking::read(store, meters, flush_interval))
    };
    let ranking = state.store.run(read).await?;

    // Without `by`, the tenants are ranked by the first meter.
    let chosen = ranking.meters.get(params.meter_index.unwrap_or(0)).ok_or(ApiError::NoMeter)?;
    let top = params.top.unwrap_or(DEFAULT_TOP);
    Ok(Reply::json(&TopTenants {
        time_ms: ranking.time_ms,
        day: ranking.day.to_string(),
        count: ranking.tenant_count,
        counted_since_ms: ranking.counted_since_ms,
        lagging: ranking.lagging.clone(),
        meters: ranking.meters.iter().map(|ranked| ranked.meter.clone()).collect(),
        by: chosen.meter.name.clone(),
        total: chosen.total,
        tenants: chosen.top.iter().take(top).cloned().collect(),
    }))
}

/// Lists the conf's flows and then its stocks, each in the order in which they are declared.
fn declared_meters(conf: &UsageConf) -> Vec<Meter> {
    let flows = conf.flow_names().into_iter().map(|name| Meter { name, kind: MeterKind::Flow });
    let stocks = conf.stock_names().into_iter().map(|name| Meter { name, kind: MeterKind::Stock });
    flows.chain(stocks).collect()
}
