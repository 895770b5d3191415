//! The admin server's errors: why it cannot start, and why a request fails.
//!
//! The *zone* is the shared-memory file that holds the metrics. The *store* (memory or Redis) holds what
//! has been flushed from the zone.

use std::io;

use http::StatusCode;
use http::header::{ALLOW, WWW_AUTHENTICATE};
use shmeter::store::StoreError;
use tokio::task::JoinError;

use super::api_types::common::ErrorResponse;
use super::parameters::ParameterError;
use super::reply::Reply;

/// Why the admin server could not be created.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The reader's background loop, which reclaims series, was started without `Reclaim::flush`. The server
    /// reaches the store only through the part of that loop that flushes, so it could not reach the store.
    #[error("there is no flush")]
    NoFlush,

    /// The thread that walks the zone could not be started.
    #[error(transparent)]
    SpawnThread(#[from] io::Error),

    /// The first walk of the zone failed.
    #[error(transparent)]
    Zone(#[from] shmeter::Error),
}

/// Why a request failed. The client gets the message as JSON: `{"error": "..."}`.
#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    /// A `deny` rule matches the client's address.
    #[error("this address is denied")]
    AddressDenied,

    /// The request has no valid credentials. `scheme` is the authentication scheme to ask the client for.
    #[error("the credentials are missing or wrong")]
    Unauthorized { scheme: &'static str },

    /// The admin server has no route (an endpoint, such as `/metrics`) with the request's path.
    #[error("there is no such route; try /metrics")]
    NoSuchRoute,

    /// The route does not take the request's method. `allowed` is the value for the `Allow` header.
    #[error("this route takes {allowed}")]
    MethodNotAllowed { allowed: String },

    /// The request is a `DELETE`, which the conf has not enabled.
    #[error("deleting needs \"admin on\" in the metrics block")]
    DeleteDisabled,

    /// The query string is wrong.
    #[error(transparent)]
    Parameter(#[from] ParameterError),

    /// The `shmeter` library refused the request, for example because it names an unknown metric.
    #[error(transparent)]
    Rejected(shmeter::Error),

    /// The request names an unknown metric that has the built-in metrics' prefix. The client may have seen
    /// the name in a scrape, which adds a few gauges that are not stored in the zone.
    #[error(
        "the zone holds no metric {metric:?}; the gauges about the zone itself are worked out by each scrape"
    )]
    MetricNotInZone { metric: String },

    /// Walking the zone failed.
    #[error("the zone cannot be read")]
    ZoneUnreadable,

    /// A scrape, or another job of the thread that walks the zone, ended without a result, as when it panics.
    #[error("reading the metrics has failed; the log has the cause")]
    ZoneJobFailed,

    /// The thread that walks the zone hangs, in this request's job or in an earlier one.
    #[error("reading the metrics takes too long")]
    ZoneWorkerHung,

    /// The file that keeps the history could not be opened when the reader started.
    #[error("no history is kept: {cause}")]
    NoHistory { cause: String },

    /// The request timed out in the queue of calls to the store.
    #[error("too many requests wait for the store")]
    StoreBusy,

    /// The store is down, or returned an error.
    #[error(transparent)]
    Store(StoreError),

    /// The task that called the store panicked or was cancelled.
    #[error(transparent)]
    StoreTask(JoinError),

    /// The request is about usage, which the conf does not meter.
    #[error("the conf has no \"usage\" block")]
    NoUsageBlock,

    /// The conf declares no meter (a flow or a stock) by which tenants could be ranked.
    #[error("the conf has no meter")]
    NoMeter,

    /// The usage ledger has no tenant of the requested name.
    #[error("there is no such tenant")]
    NoSuchTenant,
}

impl ApiError {
    /// Classifies an error from a call to the store, which is either the store's fault or the request's.
    pub(super) fn from_store_call(error: shmeter::Error) -> ApiError {
        match error {
            shmeter::Error::Store(store_error) => ApiError::Store(store_error),
            other => ApiError::Rejected(other),
        }
    }

    fn status(&self) -> StatusCode {
        match self {
            ApiError::Parameter(_)
            | ApiError::Rejected(_)
            | ApiError::MetricNotInZone { .. }
            | ApiError::NoMeter => StatusCode::BAD_REQUEST,
            ApiError::Unauthorized { .. } => StatusCode::UNAUTHORIZED,
            ApiError::AddressDenied | ApiError::DeleteDisabled => StatusCode::FORBIDDEN,
            ApiError::NoSuchRoute | ApiError::NoUsageBlock | ApiError::NoSuchTenant => StatusCode::NOT_FOUND,
            ApiError::MethodNotAllowed { .. } => StatusCode::METHOD_NOT_ALLOWED,
            ApiError::ZoneUnreadable
            | ApiError::ZoneJobFailed
            | ApiError::ZoneWorkerHung
            | ApiError::NoHistory { .. }
            | ApiError::StoreBusy
            | ApiError::Store(_)
            | ApiError::StoreTask(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl From<ApiError> for Reply {
    fn from(error: ApiError) -> Reply {
        let body = ErrorResponse { error: error.to_string() };
        let reply = Reply::json(&body).with_status(error.status());
        match error {
            ApiError::Unauthorized { scheme } => {
                reply.with_header(WWW_AUTHENTICATE, format!("{scheme} realm=\"shmeter\""))
            }
            ApiError::MethodNotAllowed { allowed } => reply.with_header(ALLOW, allowed),
            _ => reply,
        }
    }
}
