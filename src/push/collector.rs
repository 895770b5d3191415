//! The collector thread of one target, which reads the zone for each push and queues the requests.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batcher::Batcher;
use super::encoder::Encoder;
use super::otlp::request::OtlpEncoder;
use super::queue::{Queue, Stage};
use super::remote_write::RemoteWriteEncoder;
use super::status::TargetStatus;
use super::target::{Protocol, PushTarget};
use crate::scrape::series::{Series, SeriesWalker};
use crate::util::millis::Millis;
use crate::util::throttle::Throttle;
use crate::util::watchdog;

/// An exemplar is sent in the first push after its write, and again for this long. So one lost request does not
/// lose the exemplar, and old exemplars are not sent for ever.
const EXEMPLAR_REPEAT: Duration = Duration::from_secs(60);

pub(super) struct Collector {
    walker: SeriesWalker,
    batcher: Batcher,
    queue: Arc<Queue>,
    status: Arc<TargetStatus>,
    interval: Duration,
    /// When the latest whole push began.
    previous_push: Millis,
    /// The series of the latest whole push that are not stored in the zone. The reclaim thread cannot report
    /// their end, so each push is compared with the one before.
    previous_outside_zone: Vec<Series>,
    lateness_log: Throttle,
}

impl Collector {
    pub(super) fn new(
        target: &PushTarget,
        walker: SeriesWalker,
        queue: Arc<Queue>,
        status: Arc<TargetStatus>,
    ) -> Collector {
        let encoder: Box<dyn Encoder> = match target.protocol {
            Protocol::Otlp => Box::new(OtlpEncoder::new(target)),
            Protocol::RemoteWrite => Box::new(RemoteWriteEncoder::new(target)),
        };
        Collector {
            walker,
            batcher: Batcher::new(encoder, queue.clone()),
            queue,
            status,
            interval: target.interval,
            previous_push: Millis::default(),
            previous_outside_zone: Vec::new(),
            lateness_log: Throttle::default(),
        }
    }

    /// Pushes at once when this reader becomes the one that pushes, and then at each interval until it stops.
    pub(super) fn run(mut self) {
        self.queue.wait_for_start();
        let mut next_push = Instant::now();
        loop {
            let stage = self.queue.wait_for_work(next_push);
            queue_marks(&mut self.batcher, &self.queue, &self.status);
            match stage {
                Stage::Running if Instant::now() < next_push => {}
                Stage::Running => {
                    self.push(stage);
                    next_push = self.schedule_after(next_push);
                }
                Stage::Finishing => {
                    self.push(stage);
                    break;
                }
                _ => break,
            }
        }
        self.queue.advance_to(Stage::Draining);
    }

    /// Queues the value of every series. The push is cut short if the target leaves `stage`.
    fn push(&mut self, stage: Stage) {
        let began = self.batcher.tick();
        let exemplars_since = self.previous_push.min(began.minus(EXEMPLAR_REPEAT));
        let mut part = 0;
        let walked = self.walker.walk(exemplars_since, |all_series| {
            watchdog::record_progress();
            self.batcher.add_values(part, all_series);
            part += 1;
            if self.queue.has_urgent_marks() {
                queue_marks(&mut self.batcher, &self.queue, &self.status);
            }
            if self.queue.stage() == stage { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        // Reading fails only in a zone that was opened read-only, and this one was not.
        let Ok(ControlFlow::Continue(outside_zone)) = walked else {
            self.batcher.queue_batch(None);
            return;
        };

        self.batcher.add_values(part, &outside_zone);
        self.batcher.queue_batch(Some(began));
        self.previous_push = began;

        let previous = std::mem::replace(&mut self.previous_outside_zone, outside_zone);
        let current: BTreeSet<_> = self.previous_outside_zone.iter().map(identity).collect();
        self.batcher.queue_marks(previous.into_iter().filter(|series| !current.contains(&identity(series))));
    }

    /// Returns when the next push is due, given when the last was due. Pushes whose time has passed are skipped.
    fn schedule_after(&mut self, last_due: Instant) -> Instant {
        let next_due = last_due + self.interval;
        let now = Instant::now();
        if next_due >= now {
            return next_due;
        }
        self.status.count_error("late");
        if self.queue.stage() == Stage::Running && self.lateness_log.allow() {
            let name = self.status.name();
            log::warn!(
                "a push to {name} has taken {:.1?}, which is longer than its interval",
                now - last_due
            );
        }
        now + self.interval
    }
}

/// Queues a mark for each series that has left the zone since the last call.
fn queue_marks(batcher: &mut Batcher, queue: &Queue, status: &TargetStatus) {
    let removed = queue.take_removed();
    if removed.forgotten_count > 0 {
        status.count_error("marks_dropped");
        log::warn!(
            "{} series have ended faster than {} could be told, so it will show them until its own timeout",
            removed.forgotten_count,
            status.name()
        );
    }
    batcher.queue_marks(removed.iter());
}

/// Returns what tells `series` from any other: its metric's name, and its labels.
fn identity(series: &Series) -> (String, Vec<(String, String)>) {
    let labels = series.metric.labels.iter().map(|label| (label.name.clone(), label.value.clone()));
    (series.header.name.clone(), labels.collect())
}
