//! Making dropped lines known, in the metric `log_lines_dropped_total` and in the error log.
//!
//! The thread that drops a line only notes the fact in the log's queue. That thread may be in the middle of
//! writing a metric or of logging an error, so it can do neither again.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shmeter::{Counter, Metrics, Overridable};
use shmeter_pingora::builtin;

use super::all;
use super::queue::{LINES_DROPPED, LogKind, Loss, Queue};

/// How often the metric is brought up to date while lines are being dropped.
const COUNT_INTERVAL: Duration = Duration::from_millis(50);
/// The shortest time between two messages about one log.
const MESSAGE_INTERVAL: Duration = Duration::from_secs(10);

/// The logs that have dropped lines lately. This outlives any one [`LossReporter`], as the logs do.
static TROUBLED_LOGS: Mutex<Vec<TroubledLog>> = Mutex::new(Vec::new());

struct TroubledLog {
    queue: Arc<Queue>,
    /// The lines that have been counted in the metric, and not yet mentioned in the error log.
    unmentioned: Option<Loss>,
    last_message: Option<Instant>,
}

/// Reports the lines that this process's logs drop.
pub(crate) struct LossReporter {
    dropped_lines: Overridable<Counter>,
}

impl LossReporter {
    /// Declares the metric in `metrics`.
    pub(crate) fn new(metrics: &Metrics) -> Result<LossReporter, shmeter::Error> {
        let dropped_lines = metrics.overridable_counter(builtin::LOG_LINES_DROPPED.spec(metrics))?;
        Ok(LossReporter { dropped_lines })
    }

    /// Creates the metric's series at 0, so that a query can see the first loss as an increase.
    pub(crate) fn create_series(&self) {
        self.count(LogKind::Access, 0);
        self.count(LogKind::Error, 0);
    }

    /// Reports each loss soon after it happens, for as long as the future is polled.
    pub(crate) async fn run(&self) -> Infallible {
        loop {
            self.report();
            if TROUBLED_LOGS.lock().is_empty() {
                LINES_DROPPED.notified().await;
            } else {
                tokio::time::sleep(COUNT_INTERVAL).await;
            }
        }
    }

    /// Counts the lines that have been dropped since the last call, and logs the messages that are due.
    pub(crate) fn report(&self) {
        self.report_with_interval(MESSAGE_INTERVAL);
    }

    /// Like [`LossReporter::report`], for a process that is about to exit. No message is put off.
    pub(crate) fn report_last(&self) {
        self.report_with_interval(Duration::ZERO);
    }

    fn report_with_interval(&self, message_interval: Duration) {
        let mut troubled_logs = TROUBLED_LOGS.lock();
        for queue in all::queues() {
            let Some(loss) = queue.take_loss() else { continue };
            self.count(queue.kind, loss.line_count);
            match troubled_logs.iter_mut().find(|log| Arc::ptr_eq(&log.queue, &queue)) {
                Some(log) => log.add(loss),
                None => {
                    troubled_logs.push(TroubledLog { queue, unmentioned: Some(loss), last_message: None })
                }
            }
        }
        troubled_logs.retain_mut(|log| log.mention_if_due(message_interval));
    }

    fn count(&self, kind: LogKind, line_count: u64) {
        if let Some(counter) = self.dropped_lines.get() {
            counter.inc_by([kind.as_str()], line_count);
        }
    }
}

impl TroubledLog {
    fn add(&mut self, mut loss: Loss) {
        if let Some(earlier) = &self.unmentioned {
            loss.line_count += earlier.line_count;
        }
        self.unmentioned = Some(loss);
    }

    /// Logs how many lines have been dropped, unless it is too soon for that. Returns whether this log must
    /// still be remembered.
    fn mention_if_due(&mut self, message_interval: Duration) -> bool {
        let is_too_soon = self.last_message.is_some_and(|time| time.elapsed() < message_interval);
        // A message about an error log that is still failing would be dropped too, and be a new loss.
        let would_be_dropped =
            self.queue.kind == LogKind::Error && self.queue.is_dropping() && !self.queue.is_finished();
        if is_too_soon || would_be_dropped {
            return true;
        }
        let Some(Loss { line_count, cause }) = self.unmentioned.take() else {
            return false;
        };
        let lines = if line_count == 1 { "line" } else { "lines" };
        log::error!("{} has dropped {line_count} {lines}: {cause}", self.queue);
        self.last_message = Some(Instant::now());
        true
    }
}
