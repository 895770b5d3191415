//! `/-/healthy` and `/-/ready`: the liveness and readiness checks, which need no credentials.
//!
//! The handlers' doc comments are published in the OpenAPI description.

use http::StatusCode;

use crate::admin::reply::Reply;
use crate::admin::state::AdminState;

/// Check that the reader process is running
#[utoipa::path(
    get,
    path = "/-/healthy",
    operation_id = "healthy",
    tag = "instance",
    security(),
    responses(
        (status = 200, description = "The reader is running.", content(("text/plain"))),
        (
            status = "default",
            description = "Scrapes hang, or a thread that reclaims or flushes has failed. The status is 503.",
            content(("text/plain")),
        ),
    ),
)]
pub(in crate::admin) fn healthy(state: &AdminState) -> Reply {
    if state.executor.is_stuck() {
        Reply::text("scrapes hang\n").with_status(StatusCode::SERVICE_UNAVAILABLE)
    } else if state.store.flush.get().fault().is_some() {
        // This route needs no credentials, so it does not quote the panic's message.
        Reply::text("a thread has panicked or hangs\n").with_status(StatusCode::SERVICE_UNAVAILABLE)
    } else {
        Reply::text("healthy\n")
    }
}

/// Check whether this instance should be sent traffic
#[utoipa::path(
    get,
    path = "/-/ready",
    operation_id = "ready",
    tag = "instance",
    security(),
    responses(
        (status = 200, description = "All workers have started.", content(("text/plain"))),
        (
            status = 503,
            description = "The instance is shutting down, or has no writer process up to proxy requests.",
            content(("text/plain")),
        ),
    ),
)]
pub(in crate::admin) fn ready(state: &AdminState) -> Reply {
    if state.workers.borrow().ready {
        Reply::text("ready\n")
    } else {
        Reply::text("not ready\n").with_status(StatusCode::SERVICE_UNAVAILABLE)
    }
}
