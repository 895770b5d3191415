//! What the proxy's `limit_req` and `limit_conn` have decided about a request.

/// A value of `$limit_req_status` or `$limit_conn_status`. A later variant is the more severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LimitStatus {
    /// The request is within its limits.
    Passed,
    /// The request would have had to wait.
    DelayedDryRun,
    /// The request has had to wait.
    Delayed,
    /// The request would have been refused.
    RejectedDryRun,
    /// The request has been refused.
    Rejected,
}

impl LimitStatus {
    /// Returns the status as nginx spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            LimitStatus::Passed => "PASSED",
            LimitStatus::DelayedDryRun => "DELAYED_DRY_RUN",
            LimitStatus::Delayed => "DELAYED",
            LimitStatus::RejectedDryRun => "REJECTED_DRY_RUN",
            LimitStatus::Rejected => "REJECTED",
        }
    }
}

/// The decisions of one of the two directives. Each is `None` until a limit has applied, and is then final,
/// even if the request moves to another location.
#[derive(Clone, Copy, Default)]
pub struct LimitStatuses {
    /// The decision of the limits that apply before authentication, as most do.
    pub before_authentication: Option<LimitStatus>,
    /// The decision of the limits whose key reads a verified token.
    pub after_authentication: Option<LimitStatus>,
}

impl LimitStatuses {
    /// Returns the more severe of the two decisions.
    pub fn overall(self) -> Option<LimitStatus> {
        self.before_authentication.max(self.after_authentication)
    }
}

/// The decisions of both directives.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    /// Those of `limit_req`.
    pub requests: LimitStatuses,
    /// Those of `limit_conn`.
    pub connections: LimitStatuses,
}

impl Limits {
    /// Returns whether either directive has refused the request.
    #[inline]
    pub(crate) fn has_refused(self) -> bool {
        self.requests.overall().max(self.connections.overall()) == Some(LimitStatus::Rejected)
    }
}
