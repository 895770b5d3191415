//! What the quotas have decided about one request, and the `RateLimit` headers that tell its client so.

use http::HeaderValue;
use pingora::http::ResponseHeader;
use shmeter::usage::{Quota, Reservation};
use smallvec::SmallVec;

use super::head::is_interim;

/// The value of `$quota_status`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum QuotaStatus {
    #[default]
    Passed,
    /// The request has been refused, and is not metered as usage.
    Rejected,
    /// The request would have been refused, but for `dry_run`.
    RejectedDryRun,
}

impl QuotaStatus {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            QuotaStatus::Passed => "PASSED",
            QuotaStatus::Rejected => "REJECTED",
            QuotaStatus::RejectedDryRun => "REJECTED_DRY_RUN",
        }
    }
}

/// The outcome for a request that has been checked against any quota.
#[derive(Default)]
pub struct QuotaOutcome {
    pub(crate) status: QuotaStatus,
    /// The tenant that was checked. The request is billed to this tenant, even if a variable changes later.
    pub(crate) tenant: SmallVec<[u8; 40]>,
    pub(crate) checks: SmallVec<[QuotaCheck; 2]>,
    /// The places that the request holds under exact quotas, until it is metered.
    pub(crate) reservations: Reservations,
}

pub(crate) type Reservations = SmallVec<[Reservation; 1]>;

/// The outcome under one quota.
pub(crate) struct QuotaCheck {
    pub(crate) quota: Quota,
    /// Whether the request must be checked again in another location, because only `dry_run` has let it through.
    pub(crate) is_provisional: bool,
    /// `None` if the limit is `off`, or if the tenant or a limit could not be found.
    pub(crate) standing: Option<Standing>,
}

/// The figures of the `RateLimit` headers for one quota.
#[derive(Clone, Copy)]
pub(crate) struct Standing {
    pub(crate) limit: u64,
    pub(crate) period_seconds: u64,
    /// What is left once this request has been counted, as far as that is known before the request is served.
    pub(crate) remaining: u64,
    pub(crate) seconds_left: u64,
}

impl QuotaOutcome {
    /// Adds `RateLimit-Policy` and `RateLimit` to a final response. Both are lists, so an upstream's own stay.
    pub fn add_headers(&self, response: &mut ResponseHeader) -> pingora::Result<()> {
        if is_interim(response) {
            return Ok(());
        }
        let mut policies = HeaderText::new();
        let mut states = HeaderText::new();
        for QuotaCheck { quota, standing, .. } in &self.checks {
            let Some(standing) = standing else { continue };
            append_item(
                &mut policies,
                quota.name(),
                [(b'q', standing.limit), (b'w', standing.period_seconds)],
            );
            append_item(
                &mut states,
                quota.name(),
                [(b'r', standing.remaining), (b't', standing.seconds_left)],
            );
        }
        for (name, text) in [("RateLimit-Policy", policies), ("RateLimit", states)] {
            // A quota's name has only characters that a header allows.
            if !text.is_empty()
                && let Ok(value) = HeaderValue::from_bytes(&text)
            {
                response.append_header(name, value)?;
            }
        }
        Ok(())
    }
}

type HeaderText = SmallVec<[u8; 128]>;

/// Appends an item such as `"calls";q=1000;w=86400` to a list.
fn append_item(list: &mut HeaderText, name: &str, parameters: [(u8, u64); 2]) {
    if !list.is_empty() {
        list.extend_from_slice(b", ");
    }
    list.push(b'"');
    list.extend_from_slice(name.as_bytes());
    list.push(b'"');
    for (key, value) in parameters {
        list.extend_from_slice(&[b';', key, b'=']);
        list.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    }
}
