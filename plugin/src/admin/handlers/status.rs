//! `/api/v1/status`: the state of the worker processes, the zone (the shared-memory file that holds the
//! metrics) and the store (memory or Redis, to which the zone is flushed).
//!
//! A `ZoneSnapshot` is the result of one walk of the zone. It has the number of series of every metric, and
//! the values of the built-in metrics.
//!
//! The doc comments on the handler and on its parameters are published in the OpenAPI description.

use utoipa::IntoParams;

use crate::admin::api_types::status::{MetricStatus, Status, StoreKind, StoreStatus, ZoneStatus};
use crate::admin::auth;
use crate::admin::error::ApiError;
use crate::admin::openapi_components::{AccessErrors, BadParameter, ZoneUnreadable};
use crate::admin::parameters::{ParameterError, QueryParameters};
use crate::admin::reply::Reply;
use crate::admin::snapshot::ZoneSnapshot;
use crate::admin::state::{AdminState, Freshness};
use crate::builtin;

/// The query parameters of [`status`]. Unlike most routes, it ignores parameters that it does not know.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct StatusParams {
    /// Allows counts that are up to a second old. Counting walks the whole zone, so a client that polls
    /// should set this, to share one walk with other clients.
    #[param(default = false)]
    recent: Option<bool>,
}

impl StatusParams {
    fn parse(mut query: QueryParameters) -> Result<StatusParams, ParameterError> {
        let recent = query.take_parsed("recent", "\"true\" or \"false\"", |text| text.parse().ok())?;
        Ok(StatusParams { recent })
    }
}

/// Get the state of the workers, the zone, the metrics and the store
#[utoipa::path(
    get,
    path = "/api/v1/status",
    operation_id = "status",
    tag = "instance",
    params(StatusParams),
    responses(
        (status = 200, description = "The state of this instance.", body = Status),
        BadParameter,
        AccessErrors,
        ZoneUnreadable,
    ),
)]
pub(in crate::admin) async fn status(state: &AdminState, query: QueryParameters) -> Result<Reply, ApiError> {
    let params = StatusParams::parse(query)?;
    let freshness = if params.recent == Some(true) { Freshness::Cached } else { Freshness::Current };
    let snapshot = state.snapshot(freshness).await?;
    let worker_list = state.workers.borrow().clone();

    Ok(Reply::json(&Status {
        version: crate::builtin::VERSION.to_owned(),
        workers: worker_list.workers,
        draining: worker_list.draining,
        restarts: snapshot.total(builtin::RESTARTS.name),
        last_reload_successful: snapshot.last_reload_successful(),
        faults: state.monitor.faults(&snapshot),
        sign_in_allows_scrapes: auth::sign_in_allows_scrapes(&state.conf.listener.credentials),
        zone: zone_status(&snapshot),
        metrics: metric_statuses(&snapshot),
        series_limits: state
            .conf
            .metrics
            .series_limits()
            .map(|(name, limit)| (name.to_owned(), limit))
            .collect(),
        store: store_status(state),
    }))
}

fn zone_status(snapshot: &ZoneSnapshot) -> ZoneStatus {
    ZoneStatus {
        path: snapshot.path.clone(),
        size_bytes: snapshot.space.size,
        used_bytes: snapshot.space.taken(),
    }
}

fn metric_statuses(snapshot: &ZoneSnapshot) -> Vec<MetricStatus> {
    let mut statuses = Vec::new();
    for metric_snapshot in &snapshot.metrics {
        let metric = &metric_snapshot.metric;
        statuses.push(MetricStatus {
            name: metric.name.clone(),
            kind: metric.kind.as_str().to_owned(),
            series: metric_snapshot.count,
            bookkeeping: snapshot.bookkeeping_metrics.has(&metric.name),
        });
    }
    statuses
}

fn store_status(state: &AdminState) -> StoreStatus {
    let conf = &state.conf.store;
    let flush = state.store.flush_status();
    StoreStatus {
        kind: if conf.is_in_memory() { StoreKind::Memory } else { StoreKind::Redis },
        namespace: conf.namespace.clone(),
        instance: flush.instance,
        sink: conf.sink_kind().map(str::to_owned),
        up: flush.up,
        error: flush.error,
        warnings: flush.warnings.into_iter().chain(flush.ship_error).collect(),
        missing_instances: flush.missing_instances,
        backlog_bytes: flush.backlog_bytes,
        capacity_bytes: flush.capacity_bytes,
        flushed_through: flush.flushed_through.map(|time| time.0),
    }
}
