//! Fixtures for the unit tests of the flush and of the modules built on it.
//!
//! A *checkpoint* is the step of a flush that moves the series' changes into the *journal*, the zone's queue
//! of changes that wait for the store.

use std::sync::Arc;
use std::time::{Duration, Instant};

use shmeter_shm::Reclaimer;
use tempfile::TempDir;

use super::capture::CheckpointOutcome;
use super::change::Change;
use super::checkpoint::Checkpointer;
use super::context::FlushContext;
use super::progress::Failure;
use super::settings::FlushSettings;
use crate::format::shape::Shape;
use crate::format::store_schema::StoreSchema;
use crate::store::{Millis, StoreError};
use crate::{Kind, Metrics, Spec};

pub(crate) const MINUTE: Duration = Duration::from_secs(60);

/// Returns the spec of a metric that is flushed in windows of a minute.
pub(super) fn flushed(name: &str) -> Spec {
    Spec::new(name).flush(MINUTE)
}

/// Returns the schema of a metric called `m`, with windows of a minute. A histogram has the one bound 1.
pub(crate) fn schema(kind: Kind, labels: &[&str]) -> StoreSchema {
    let labels = labels.iter().map(|label| label.to_string()).collect();
    let bounds = if kind == Kind::Histogram { vec!["1".into()] } else { Vec::new() };
    StoreSchema::new(Shape { name: "m".into(), kind, labels, bounds, native: None }, MINUTE, None)
}

/// Returns a call to the store that has just failed with `error`.
pub(super) fn failure(error: StoreError) -> Failure {
    Failure { error, subject: None, requests_seen: 0, oldest_change: None, at: Instant::now() }
}

/// A flush of a new zone of 1 MiB, on a host called `host`. It has no threads: the test runs each step.
pub(super) struct TestFlush {
    pub(super) context: Arc<FlushContext>,
    checkpointer: Checkpointer,
    reclaimer: Reclaimer,
    /// Holds the zone's file, and deletes it when dropped.
    _folder: TempDir,
}

impl TestFlush {
    pub(super) fn new() -> TestFlush {
        let folder = tempfile::tempdir().unwrap();
        let metrics = Metrics::open(folder.path().join("zone"), 1 << 20).unwrap();
        // After an outage of the store, shipping pauses for at least `grace`. An hour is long enough that
        // this pause never ends during a test.
        let settings =
            FlushSettings { instance: "host".into(), grace: 60 * MINUTE, ..FlushSettings::default() };
        // The last two arguments give the flush no gauges that come from callbacks, and no usage ledger.
        let context = Arc::new(FlushContext::new(&metrics, settings, Vec::new(), None).unwrap());
        let mut checkpointer = Checkpointer::new(context.clone());
        let mut reclaimer = metrics.zone().reclaimer().unwrap().unwrap();
        checkpointer.take_over(&mut reclaimer);
        TestFlush { context, checkpointer, reclaimer, _folder: folder }
    }

    pub(super) fn metrics(&self) -> &Metrics {
        &self.context.metrics
    }

    /// Makes a checkpoint at a time that is given in Unix milliseconds.
    pub(super) fn checkpoint(&mut self, time: i64) -> CheckpointOutcome {
        self.checkpointer.checkpoint(&mut self.reclaimer, Millis(time)).unwrap()
    }

    /// Runs a reclaim pass, which frees the journal's deleted pages.
    pub(super) fn reclaim(&mut self) {
        // `pass` returns false if another thread keeps it waiting for the given time.
        assert!(self.reclaimer.pass(MINUTE, |_| ()));
    }

    /// Removes all changes from the journal, as if the store had acknowledged them, and returns them.
    pub(super) fn drain_journal(&self) -> Vec<Change> {
        let journal = &self.context.journal;
        let mut changes = Vec::new();
        for queue in journal.queues() {
            changes.extend(queue.entries(queue.tail()).map(|entry| entry.change.unwrap()));
            // A batch is the changes that are sent to the store together, and ending it removes them. The 0
            // sets no minimum for the batch's sequence number.
            journal.end_batch(queue, journal.begin_batch(queue, queue.tail(), 0));
        }
        changes
    }
}
