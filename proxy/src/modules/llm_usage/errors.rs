//! Counting and logging the requests whose tokens could not all be billed.

use std::sync::{Arc, OnceLock};

use http::Method;
use parking_lot::Mutex;
use shmeter::{Metrics, Throttle};
use shmeter_pingora::vars::Scope;

use super::editor::ReplyHandling;
use super::reply::{Finality, Reply};
use crate::http::{Logger, Service, ServiceContext, ServiceError, uri};

/// Why a request's tokens are not all known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MeteringError {
    /// A successful reply has ended with no counts.
    NoUsage,
    /// The client has left, or the upstream has failed, before the final counts.
    CutShort,
    /// A stream has been refused, because its request could not be changed to ask for the counts.
    UnreadableRequest,
}

impl MeteringError {
    const ALL: [MeteringError; 3] =
        [MeteringError::NoUsage, MeteringError::CutShort, MeteringError::UnreadableRequest];

    /// Returns what is wrong with the counts of `reply`, once no more of it will be read.
    pub(super) fn of(reply: &Reply) -> Option<MeteringError> {
        match reply.finality {
            _ if !reply.status.is_success() => None,
            Finality::Final => None,
            Finality::Running if reply.has_ended => None,
            _ if reply.has_ended && reply.tokens().is_none() => Some(MeteringError::NoUsage),
            _ => Some(MeteringError::CutShort),
        }
    }

    /// Returns the value of the label `reason`.
    fn label(self) -> &'static str {
        match self {
            MeteringError::NoUsage => "no_usage",
            MeteringError::CutShort => "cut_short",
            MeteringError::UnreadableRequest => "unreadable_request",
        }
    }

    fn explanation(self) -> &'static str {
        match self {
            MeteringError::NoUsage => {
                "its reply has no usage; if this path never reports tokens, give it \"llm_usage off\""
            }
            MeteringError::CutShort => {
                "its reply was cut short before the final usage; if the client left, \
                \"proxy_ignore_client_abort on\" would have read the rest"
            }
            MeteringError::UnreadableRequest => {
                "its body is not JSON in UTF-8, so the stream that the upstream began was refused with 400"
            }
        }
    }
}

/// Where the errors of all the locations of a conf go.
#[derive(Clone, Default)]
pub(super) struct MeteringErrors(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Set when a writer starts.
    metrics: OnceLock<Metrics>,
    /// Limits the log lines about each kind of error.
    throttles: [Mutex<Throttle>; MeteringError::ALL.len()],
}

impl MeteringErrors {
    pub(super) fn report(&self, error: MeteringError, scope: &Scope<'_>) {
        if let Some(metrics) = self.0.metrics.get() {
            metrics.count_llm_usage_errors(error.label(), 1);
        }
        let is_logged = self.0.throttles[error as usize].lock().allow();
        if is_logged {
            log::warn!(
                "\"llm_usage\" cannot count the tokens of the request {} for {}, because {}",
                scope.info.request_id(),
                uri::for_log(scope.request()),
                error.explanation()
            );
        }
    }
}

impl Logger for MeteringErrors {
    fn log(&self, scope: &Scope<'_>) {
        // A request that has not been proxied has no handling.
        let handling = scope.info.state().get::<ReplyHandling>();
        let expects_counts = handling.is_some_and(|&handling| handling != ReplyHandling::Ignore);
        if !expects_counts || matches!(scope.request().method, Method::HEAD | Method::OPTIONS) {
            return;
        }
        // Even an error page has a `Reply`. So if there is none, the client has left while the upstream worked.
        let error =
            scope.info.state().get::<Reply>().map_or(Some(MeteringError::CutShort), MeteringError::of);
        if let Some(error) = error {
            self.report(error, scope);
        }
    }
}

impl Service for MeteringErrors {
    fn start(&self, context: &ServiceContext) -> Result<(), ServiceError> {
        // An alert on `increase()` would miss the first error of a series that did not start at 0.
        for error in MeteringError::ALL {
            context.metrics.count_llm_usage_errors(error.label(), 0);
        }
        self.0.metrics.get_or_init(|| context.metrics.clone());
        Ok(())
    }
}
