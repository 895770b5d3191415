//! The sender: the thread that takes the journal's changes to the store.
//!
//! The *journal* is where changes wait in the zone, in a queue for each metric. A *batch* is a run of one
//! queue's changes that is sent under one number, so that the store can ignore a repeat. A batch leaves its
//! queue only after the store has acknowledged it. If the store fails, the sender tries that batch again later,
//! and goes on with the other queues meanwhile.
//!
//! The sender does not call the store itself. For each [`Target`] that has work, such as a queue, it gives a
//! [`Task`] to a [pool of threads](super::pool). So a call that hangs delays only its own target.
//!
//! A *checkpoint* is the step of a flush that moves the series' changes into the journal, and a *barrier* is
//! the position in a queue at which a checkpoint ended. The sender *passes* a barrier when the store has
//! acknowledged everything up to there. The metric's windows before the checkpoint's time may then ship.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::announcer::Announcer;
use super::barrier::{Barrier, Checkpoint};
use super::batch::next_batch;
use super::context::FlushContext;
use super::pool::{Attempt, SLOW_JOB, WorkerPool};
use super::progress::Failure;
use super::queue::QueueId;
use super::reporter::Reporter;
use super::sender_status::Target;
use super::task::Task;
use super::writes::RefusedWrite;
use crate::format::store_schema::Fingerprint;
use crate::store::{Result, Store, StoreError};
use crate::util::crash;

/// The longest time for which the sender sleeps.
const MAX_SLEEP: Duration = Duration::from_secs(1);
/// How long a sender that is stopping waits for its calls to a durable store. The next reader can safely repeat
/// a call that is left behind.
const DURABLE_STOP_TIMEOUT: Duration = Duration::from_millis(500);
/// How long it waits for its calls to any other store. Such a store is about to be shipped or saved, and a
/// change that was in it and also still in the journal would count twice.
const VOLATILE_STOP_TIMEOUT: Duration = Duration::from_secs(10);

const SHARED_QUEUE: Target = Target::Queue(QueueId::Shared);

/// A task that a worker thread has finished.
struct Outcome {
    task: Task,
    /// The value of `Sender::round` when the task began.
    round: u64,
    result: Result<Vec<RefusedWrite>>,
}

/// The state of the sender's thread.
pub(crate) struct Sender {
    context: Arc<FlushContext>,
    pool: WorkerPool<Target, Outcome>,
    announcer: Announcer,
    reporter: Reporter,
    /// The targets that have work and no running task, each with the time since which it has waited.
    waiting: FxHashMap<Target, Instant>,
    /// Stands in for a queue's positions in the barriers of the other targets. It goes up with each such
    /// barrier, so a task that begins in some round passes the barriers up to that round.
    round: u64,
    /// How many requests for an immediate flush had been made before the latest checkpoint.
    requests_seen: u64,
    /// The latest checkpoint whose usage is all in the ledger, which the ledger is to be told.
    usage_flushed: Option<Barrier>,
    /// When a target last succeeded after a failure. The other failed targets are then tried again at once.
    recovered_at: Option<Instant>,
    recoveries_seen: u64,
}

impl Sender {
    pub(crate) fn new(context: Arc<FlushContext>, store: Box<dyn Store>) -> Sender {
        let mut targets = context.sender_status.targets();
        targets.track(Target::Probe);
        targets.track(Target::MetricList);
        if context.usage.is_some() {
            targets.track(Target::LedgerInstance);
        }
        drop(targets);
        Sender {
            pool: WorkerPool::new("flush", context.clone(), store),
            announcer: Announcer::new(context.clone()),
            reporter: Reporter::new(context.clone()),
            context,
            waiting: FxHashMap::default(),
            round: 0,
            requests_seen: 0,
            usage_flushed: None,
            recovered_at: None,
            recoveries_seen: 0,
        }
    }

    /// Sends for as long as the flush is running.
    pub(crate) fn run(mut self) {
        let context = self.context.clone();
        context.lifecycle.wait_for_start();
        self.announcer.take_over();
        while context.lifecycle.is_running() {
            crash::thread_point("flush");
            self.step();
            let mut pause = self.announcer.renewal_interval().min(MAX_SLEEP);
            if !self.waiting.is_empty() {
                pause = pause.min(SLOW_JOB).min(context.settings.retry_interval());
            }
            context.lifecycle.sleep_until(pause, || {
                let may_have_lost_data = context.sender_status.recovery_count() != self.recoveries_seen;
                self.pool.has_finished_jobs() || context.checkpoints.has_news() || may_have_lost_data
            });
        }
        self.wait_for_running_tasks();
    }

    /// Takes in what has happened since the last step, reports it, and starts the tasks that are due.
    fn step(&mut self) {
        self.collect_outcomes();
        let recoveries = self.context.sender_status.recovery_count();
        if recoveries != self.recoveries_seen {
            self.recoveries_seen = recoveries;
            // The store may have come back empty.
            self.announcer.renew();
        }
        self.announcer.renew_if_due();
        if let Some(checkpoint) = self.context.checkpoints.take() {
            self.add_barriers(&checkpoint);
        }
        self.update_metric_list();
        self.update_ledger_instance();
        self.reporter.publish();
        self.start_tasks();
    }

    fn wait_for_running_tasks(&mut self) {
        let is_durable = self.pool.store().capabilities().durable;
        let timeout = if is_durable { DURABLE_STOP_TIMEOUT } else { VOLATILE_STOP_TIMEOUT };
        let began = Instant::now();
        while !self.pool.is_idle()
            && let Some(remaining) = timeout.checked_sub(began.elapsed())
        {
            self.context.lifecycle.wait_until(remaining, |_| self.pool.has_finished_jobs());
            self.collect_outcomes();
            self.reporter.publish();
        }
    }

    /// Gives each target its barrier for `checkpoint`.
    fn add_barriers(&mut self, checkpoint: &Checkpoint) {
        let context = self.context.clone();
        self.requests_seen = checkpoint.requests_seen;
        self.round += 1;
        for &queue in checkpoint.queues.keys() {
            if let QueueId::Metric(fingerprint) = queue
                && fingerprint != Fingerprint::LEDGER
            {
                // This makes the metric's announcement due before the barrier of the list of metrics.
                self.announcer.use_metric(fingerprint);
            }
        }

        let mut targets = context.sender_status.targets();
        for &queue in checkpoint.queues.keys() {
            targets.track(Target::Queue(queue));
        }
        targets.untracked.add_barrier(checkpoint.barrier_at(0));
        targets.untracked.advance(0, &context.settings);
        for target in [Target::Probe, Target::MetricList] {
            targets.track(target).add_barrier(checkpoint.barrier_at(self.round));
        }
        self.mark_waiting(Target::Probe);

        targets.tracked.retain(|&target, progress| {
            let Target::Queue(queue) = target else { return true };
            if let Some(barrier) = checkpoint.barrier_in(queue) {
                progress.add_barrier(barrier);
            }
            // A running task may yet fail, and its outcome advances the queue in any case.
            if self.pool.is_running(target) {
                return true;
            }
            progress.advance(self.check_queue(queue), &context.settings);
            !progress.is_up_to_date(checkpoint.number) || self.waiting.contains_key(&target)
        });
    }

    /// Notes whether `id` has changes to send, and returns the position through which the store has it.
    fn check_queue(&mut self, id: QueueId) -> u64 {
        let queue = self.context.journal.queue(id);
        if queue.is_empty() {
            // An empty queue may be removed, and its positions then start again from 0.
            return u64::MAX;
        }
        let head = queue.head().0;
        self.mark_waiting(Target::Queue(id));
        head
    }

    fn mark_waiting(&mut self, target: Target) {
        if !self.pool.is_running(target) {
            self.waiting.entry(target).or_insert_with(Instant::now);
        }
    }

    /// Schedules the announcements that are due. If there are none, the list of metrics is up to date.
    fn update_metric_list(&mut self) {
        let status = &self.context.sender_status;
        if self.announcer.has_due() {
            status.set_has_announced_all(false);
            self.mark_waiting(Target::MetricList);
        } else if !self.pool.is_running(Target::MetricList) {
            status.set_has_announced_all(true);
            status.targets().track(Target::MetricList).advance(u64::MAX, &self.context.settings);
        }
    }

    /// Schedules a report to the usage ledger, if more of this host's usage has reached it.
    fn update_ledger_instance(&mut self) {
        if self.context.usage.is_none() {
            return;
        }
        let mut targets = self.context.sender_status.targets();
        let Some(flushed) = targets.completed_by([SHARED_QUEUE, Target::Queue(QueueId::LEDGER)]) else {
            return;
        };
        if self.usage_flushed.is_some_and(|previous| previous.checkpoint >= flushed.checkpoint) {
            return;
        }
        self.usage_flushed = Some(flushed);
        self.round += 1;
        targets.track(Target::LedgerInstance).add_barrier(Barrier { position: self.round, ..flushed });
        drop(targets);
        self.mark_waiting(Target::LedgerInstance);
    }

    /// Starts a task for as many waiting targets as the pool has room for, those first that have waited longest.
    fn start_tasks(&mut self) {
        let mut due = self.due_targets();
        // The queues come first, so that the tasks of the other targets do not take their room.
        due.sort_by_key(|(target, _)| {
            (!matches!(target, Target::Queue(_)), self.waiting.get(target).copied())
        });
        let mut due_count = due.len();
        // The pool's answer changes only when a job ends or turns slow, so one refusal holds for this call.
        let mut refused = Vec::new();
        for (target, attempt) in due {
            // There are only three other targets, and each concerns many metrics, so they never wait for room.
            let is_queue = matches!(target, Target::Queue(_));
            if is_queue && refused.contains(&attempt) {
                continue;
            }
            if is_queue && !self.pool.has_room(attempt, due_count) {
                refused.push(attempt);
                continue;
            }
            due_count -= 1;
            self.waiting.remove(&target);
            let Some(task) = self.prepare_task(target) else { continue };
            let context = self.context.clone();
            let round = self.round;
            self.pool.start(target, attempt, move |store| {
                let result = task.run(&context, store);
                Outcome { task, round, result }
            });
        }
    }

    /// Returns the waiting targets that may be tried now.
    fn due_targets(&self) -> Vec<(Target, Attempt)> {
        // The shared queue's changes are older than any others, and the store needs each metric's in order.
        let is_shared_queue_first = !self.context.journal.queue(QueueId::Shared).is_empty();
        let targets = self.context.sender_status.targets();
        let mut due = Vec::new();
        for &target in self.waiting.keys() {
            if is_shared_queue_first && matches!(target, Target::Queue(QueueId::Metric(_))) {
                continue;
            }
            match targets.get(target).failure() {
                None => due.push((target, Attempt::First)),
                Some(failure) if self.is_retry_due(failure) => due.push((target, Attempt::Retry)),
                Some(_) => {}
            }
        }
        due
    }

    fn is_retry_due(&self, failure: &Failure) -> bool {
        let has_new_request = failure.requests_seen != self.requests_seen;
        let has_another_recovered = self.recovered_at.is_some_and(|at| at > failure.at);
        has_new_request
            || has_another_recovered
            || failure.at.elapsed() >= self.context.settings.retry_interval()
    }

    /// Returns the next task for `target`, or `None` if it has no work after all.
    fn prepare_task(&mut self, target: Target) -> Option<Task> {
        let queue = match target {
            Target::Probe => return Some(Task::Probe),
            Target::MetricList => return Some(Task::Announce(self.announcer.take_due())),
            Target::LedgerInstance => {
                return self.usage_flushed.map(|flushed| Task::ReportInstance(flushed.time));
            }
            Target::Queue(queue) => queue,
        };
        let batch = next_batch(&self.context.journal, queue, &mut self.reporter.loss_log)?;
        let mut metrics = FxHashMap::default();
        for &fingerprint in batch.changes.keys().filter(|&&fingerprint| fingerprint != Fingerprint::LEDGER) {
            if let Some(metric) = self.announcer.use_metric(fingerprint) {
                metrics.insert(fingerprint, metric);
            } else if self.reporter.loss_log.allow() {
                log::error!("the journal has changes to a metric that the zone has lost; so are they");
            }
        }
        Some(Task::Send { batch, metrics })
    }

    fn collect_outcomes(&mut self) {
        for (target, Outcome { task, round, result }) in self.pool.collect() {
            match result {
                Ok(refused) => {
                    self.reporter.report_refused_writes(refused);
                    self.handle_success(target, &task, round);
                }
                Err(error) => self.handle_failure(target, task, error),
            }
        }
    }

    fn handle_success(&mut self, target: Target, task: &Task, round: u64) {
        let context = self.context.clone();
        let status = &context.sender_status;
        let mut position = round;
        match task {
            Task::Send { batch, .. } => {
                context.journal.end_batch(context.journal.queue(batch.queue), batch.marker);
                status.record_batch();
                position = self.check_queue(batch.queue);
            }
            Task::Announce(_) => status.record_announcement(),
            Task::Probe | Task::ReportInstance(_) => {}
        }

        let mut targets = status.targets();
        let progress = targets.track(target);
        if progress.record_success() {
            self.recovered_at = Some(Instant::now());
            status.record_recovery();
        }
        progress.advance(position, &context.settings);
        // A barrier that came while the task was running needs another call.
        if matches!(target, Target::Probe | Target::LedgerInstance) && progress.has_barrier() {
            self.mark_waiting(target);
        }
    }

    fn handle_failure(&mut self, target: Target, task: Task, error: StoreError) {
        let oldest_change = task.oldest_change();
        let requests_seen = self.requests_seen;
        let failure =
            Failure { error, subject: task.subject(), requests_seen, oldest_change, at: Instant::now() };
        self.reporter.log_failure(&failure);
        self.context.sender_status.targets().track(target).record_failure(failure);
        if let Task::Announce(schemas) = task {
            self.announcer.put_back(schemas);
        }
        self.mark_waiting(target);
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if thread::panicking() {
            // Nothing is flushed from now on, so the gauge must not go on saying that all is well.
            self.context.flush_metrics.set_store_down();
        }
    }
}

#[cfg(test)]
mod tests;
