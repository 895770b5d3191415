//! Sends the usage changes in one batch of the journal to the store's ledger.
//!
//! A *posting* is one entry for the ledger: an amount to add to a flow, or the new value of a stock. It is
//! for one *resource*, which is a subdivision of a tenant, such as a storage bucket.
//!
//! The *journal* is the zone's queue of changes that wait for the store. A *batch* is a run of those changes
//! that is sent under one id.

use super::change::{Change, Delta};
use super::context::FlushContext;
use crate::format::meter::USAGE_METRIC_LABEL;
use crate::metrics::self_metrics::ErrorReason;
use crate::store::ledger::{LedgerLimits, Posting, PostingOutcome};
use crate::store::{BatchId, Result, Store, StoreError};

/// The limits for a flush that is configured without a ledger, but finds usage that an earlier configuration
/// left in the journal. That configuration's limits are no longer known, so none are applied.
const NO_LIMITS: LedgerLimits = LedgerLimits { tenants: u32::MAX, resources: u32::MAX };

/// Applies the usage in `changes` to the ledger. A batch that is sent again with the same `id` is not applied
/// twice. Each posting that is refused, or exceeds the limit on tenants or resources, counts as an error.
pub(super) fn post_usage(
    context: &FlushContext,
    store: &dyn Store,
    changes: &[Change],
    id: BatchId,
) -> Result<()> {
    let Some(ledger) = store.usage_ledger() else {
        return Err(StoreError::Rejected("only the memory store and Redis keep a usage ledger".into()));
    };
    let limits = context.usage.as_ref().map_or(NO_LIMITS, |usage| usage.limits);
    let marks = context.usage.as_ref().and_then(|usage| usage.marks.as_ref());
    let count_error = |reason: ErrorReason| context.metrics.errors.inc([USAGE_METRIC_LABEL, reason.label()]);

    let postings: Vec<Posting<'_>> = changes.iter().filter_map(to_posting).collect();
    for (index, outcome) in ledger.post(&postings, limits, id)? {
        match outcome {
            PostingOutcome::OverLimit => count_error(ErrorReason::SeriesLimit),
            PostingOutcome::Refused => count_error(ErrorReason::StoreRefused),
            PostingOutcome::NewResource => {
                // The ledger first heard of this resource through a flow, so it has none of the resource's
                // stocks yet. A *mark* is a request, kept in the zone, for the application's callback to
                // measure them. `marks` is `None` if the application has no such callback.
                if let Some(marks) = marks
                    && let Some(posting) = postings.get(index)
                {
                    marks.resource(posting.tenant, posting.resource);
                }
            }
        }
    }
    Ok(())
}

/// Returns `None` for a change that is not usage.
fn to_posting(change: &Change) -> Option<Posting<'_>> {
    match &change.delta {
        Delta::Flow { resource, meter, amount } | Delta::Stock { resource, meter, amount } => Some(Posting {
            tenant: &change.key,
            resource,
            meter,
            is_stock: matches!(change.delta, Delta::Stock { .. }),
            amount: *amount,
            at: change.at,
        }),
        _ => None,
    }
}
