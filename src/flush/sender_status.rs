//! The progress of the sender, the thread that takes the journal to the store, as all threads see it.
//!
//! The *journal* is where changes wait in the zone for the store. It has a queue for each metric. The status
//! has two users besides the sender:
//!
//! - The *checkpointer* moves the series' changes into the journal, in steps called *checkpoints*. It needs
//!   to know which queues cannot be sent, and when the store has come back.
//! - The *shipper* moves finished windows from the store to the sink. It needs to know which windows of each
//!   metric this host has flushed completely, and when this host has added a metric to the store's list of
//!   metrics (an *announcement*).

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::{FxHashMap, FxHashSet};

use super::barrier::Barrier;
use super::progress::{Clearance, Failure, Progress};
use super::queue::QueueId;
use crate::format::store_schema::Fingerprint;

/// Something that the sender calls the store for. Each target succeeds or fails by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Target {
    /// A cheap call after each checkpoint, which shows whether the store as a whole is up.
    Probe,
    /// Announcing this host's metrics.
    MetricList,
    /// Telling the usage ledger how far this host has flushed.
    LedgerInstance,
    /// Sending the changes in one queue.
    Queue(QueueId),
}

/// The sender's progress with each target.
#[derive(Default)]
pub(super) struct Targets {
    /// A queue is tracked only until it is up to date.
    pub(super) tracked: FxHashMap<Target, Progress>,
    /// The progress of any target that is not tracked. It passes each checkpoint at once.
    pub(super) untracked: Progress,
}

impl Targets {
    pub(super) fn get(&self, target: Target) -> &Progress {
        self.tracked.get(&target).unwrap_or(&self.untracked)
    }

    pub(super) fn track(&mut self, target: Target) -> &mut Progress {
        self.tracked.entry(target).or_insert_with(|| self.untracked.clone())
    }

    /// Returns the failure that delays every metric, if there is one.
    pub(super) fn general_failure(&self) -> Option<&Failure> {
        let shared_queue = self.get(Target::Queue(QueueId::Shared));
        self.get(Target::Probe).failure().or(shared_queue.failure())
    }

    /// Returns the general failure if there is one, and otherwise the failure of any target.
    pub(super) fn any_failure(&self) -> Option<&Failure> {
        self.general_failure().or_else(|| self.tracked.values().find_map(Progress::failure))
    }

    /// Returns the latest checkpoint that all of `targets` have completed.
    pub(super) fn completed_by(&self, targets: impl IntoIterator<Item = Target>) -> Option<Barrier> {
        let mut earliest = self.untracked.completed()?;
        for target in targets {
            let completed = self.get(target).completed()?;
            if completed.checkpoint < earliest.checkpoint {
                earliest = completed;
            }
        }
        Some(earliest)
    }
}

/// The queues that cannot be sent for now, because the store failed at their latest attempt.
#[derive(Default)]
pub(super) struct DelayedQueues {
    are_all_delayed: bool,
    queues: FxHashSet<QueueId>,
}

impl DelayedQueues {
    pub(super) fn contains(&self, queue: QueueId) -> bool {
        self.are_all_delayed || self.queues.contains(&queue)
    }
}

/// The sender's progress and its view of the store's health.
#[derive(Default)]
pub(crate) struct SenderStatus {
    targets: Mutex<Targets>,
    recovery_count: AtomicU64,
    announcement_count: AtomicU64,
    has_announced_all: AtomicBool,
    batch_count: AtomicU64,
}

impl SenderStatus {
    /// Gives the sender access to its progress. No other lock may be taken while this one is held, except
    /// within the journal.
    pub(super) fn targets(&self) -> MutexGuard<'_, Targets> {
        self.targets.lock()
    }

    /// Whether the store is failing at anything that the sender asks of it.
    pub(crate) fn has_failure(&self) -> bool {
        self.targets().any_failure().is_some()
    }

    /// Whether the store as a whole is down.
    pub(crate) fn is_store_down(&self) -> bool {
        self.targets().get(Target::Probe).failure().is_some()
    }

    /// Whether the store as a whole has answered, and is neither in an outage nor in the pause after one.
    pub(crate) fn is_store_ready(&self) -> bool {
        self.targets().get(Target::Probe).clearance() != Clearance::Wait
    }

    /// Returns why the store fails, if it does, and what that delays.
    pub(crate) fn error(&self) -> Option<String> {
        let targets = self.targets();
        let Failure { error, subject, .. } = targets.any_failure()?;
        match subject {
            Some(subject) => Some(format!("{error} (for {subject})")),
            None => Some(error.to_string()),
        }
    }

    pub(super) fn delayed_queues(&self) -> DelayedQueues {
        let targets = self.targets();
        let mut queues = FxHashSet::default();
        for (target, progress) in &targets.tracked {
            if let Target::Queue(queue) = target
                && progress.failure().is_some()
            {
                queues.insert(*queue);
            }
        }
        DelayedQueues { are_all_delayed: targets.general_failure().is_some(), queues }
    }

    /// Returns which windows of `metric` may ship.
    pub(crate) fn clearance(&self, metric: Fingerprint) -> Clearance {
        let targets = self.targets();
        if targets.get(Target::Probe).clearance() == Clearance::Wait {
            return Clearance::Wait;
        }
        let own = targets.get(Target::Queue(QueueId::Metric(metric))).clearance();
        // The shared queue may have older changes of any metric.
        match (targets.get(Target::Queue(QueueId::Shared)).clearance(), own) {
            (Clearance::FlushedThrough(shared), Clearance::FlushedThrough(own)) => {
                Clearance::FlushedThrough(shared.min(own))
            }
            (Clearance::FlushedThrough(_), own) => own,
            (Clearance::Wait, own @ Clearance::Refused { .. }) => own,
            (shared, _) => shared,
        }
    }

    /// Returns a number that goes up whenever the store may have lost data, as when it comes back after an
    /// outage. The sender then announces every metric again, and the checkpointer resends the values of gauges.
    pub(super) fn recovery_count(&self) -> u64 {
        self.recovery_count.load(SeqCst)
    }

    pub(super) fn record_recovery(&self) {
        self.recovery_count.fetch_add(1, SeqCst);
    }

    /// Returns a number that goes up whenever this host adds to the store's list of metrics. The
    /// shipper then reads that list again.
    pub(crate) fn announcement_count(&self) -> u64 {
        self.announcement_count.load(SeqCst)
    }

    pub(super) fn record_announcement(&self) {
        self.announcement_count.fetch_add(1, SeqCst);
    }

    /// Whether every metric whose changes this process has sent is on the store's list of metrics.
    pub(super) fn has_announced_all(&self) -> bool {
        self.has_announced_all.load(SeqCst)
    }

    pub(super) fn set_has_announced_all(&self, has_announced_all: bool) {
        self.has_announced_all.store(has_announced_all, SeqCst);
    }

    /// Returns how many batches of changes the store has acknowledged. A shutdown watches this to tell a slow
    /// store from one that hangs.
    pub(crate) fn batch_count(&self) -> u64 {
        self.batch_count.load(SeqCst)
    }

    pub(super) fn record_batch(&self) {
        self.batch_count.fetch_add(1, SeqCst);
    }
}
