//! The calls that the [sender](super::sender) has its worker threads make to the store.
//!
//! A task carries all that it needs, and does not touch the journal, where changes wait in the zone. So a
//! shutdown can leave a task behind that hangs. A *batch* is a run of changes that is sent under one number,
//! by which the store ignores a repeat.
//!
//! The calls to `crash::point` name the steps at which tests can kill the process.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::batch::Batch;
use super::context::FlushContext;
use super::postings::post_usage;
use super::queue::QueueId;
use super::writes::{RefusedWrite, StoreMetric, Writes};
use crate::format::store_schema::{Fingerprint, StoreSchema};
use crate::store::{BatchId, Millis, Result, Store};
use crate::util::crash;

/// One attempt at something that the sender needs from the store.
pub(super) enum Task {
    /// Finds out whether the store is up, even if there is nothing to send.
    Probe,
    /// Puts metrics on the store's list of metrics.
    Announce(Vec<StoreSchema>),
    /// Records in the usage ledger that this host has flushed its usage through the given time. From that, a
    /// billing system can tell when a day is complete.
    ReportInstance(Millis),
    /// Sends a batch. Its changes to any metric that is not among `metrics` are dropped.
    Send { batch: Batch, metrics: FxHashMap<Fingerprint, Arc<StoreMetric>> },
}

impl Task {
    /// Makes the calls, and returns the writes that the store refused.
    pub(super) fn run(&self, context: &FlushContext, store: &dyn Store) -> Result<Vec<RefusedWrite>> {
        match self {
            Task::Probe => {
                store.now()?;
            }
            Task::Announce(schemas) => {
                for schema in schemas {
                    store.announce(&schema.store_name(), &schema.to_json())?;
                }
            }
            Task::ReportInstance(flushed_through) => {
                if let Some(ledger) = store.usage_ledger() {
                    let zone_id = context.metrics.zone().uuid();
                    ledger.set_instance(&context.settings.instance, Some((zone_id, *flushed_through)))?;
                }
            }
            Task::Send { batch, metrics } => return send(context, store, batch, metrics),
        }
        Ok(Vec::new())
    }

    /// Says what a failure of this task delays, or returns `None` if it delays everything.
    pub(super) fn subject(&self) -> Option<String> {
        match self {
            Task::Probe => None,
            Task::Announce(_) => Some("the list of metrics".into()),
            Task::ReportInstance(_) => Some("usage".into()),
            Task::Send { batch, metrics } => match batch.queue {
                QueueId::Shared => None,
                QueueId::LEDGER => Some("usage".into()),
                QueueId::Metric(fingerprint) => {
                    metrics.get(&fingerprint).map(|metric| format!("the metric {}", metric.schema.shape.name))
                }
            },
        }
    }

    /// Returns the time of the oldest change that this task sends, if it sends any.
    pub(super) fn oldest_change(&self) -> Option<Millis> {
        let Task::Send { batch, .. } = self else { return None };
        batch.changes.values().flatten().map(|change| change.at).min()
    }
}

fn send(
    context: &FlushContext,
    store: &dyn Store,
    batch: &Batch,
    metrics: &FxHashMap<Fingerprint, Arc<StoreMetric>>,
) -> Result<Vec<RefusedWrite>> {
    crash::point("send.begun");
    // In a `BatchId`, `writer` names the source of the batch, and is not a worker process. The zone is the
    // source, so a reader that replaces a killed one resends the batch under the same id.
    let id = BatchId { writer: context.metrics.zone().uuid(), sequence: batch.marker.sequence };
    // Changes to usage meters are filed under this special fingerprint, in place of a metric's.
    if let Some(usage) = batch.changes.get(&Fingerprint::LEDGER) {
        post_usage(context, store, usage, id)?;
    }

    let mut writes = Writes::default();
    for (fingerprint, changes) in &batch.changes {
        let Some(metric) = metrics.get(fingerprint) else { continue };
        for change in changes {
            writes.add(metric, change);
        }
    }
    let refused = writes.apply(store, id)?;
    crash::point("send.applied");
    Ok(refused)
}
