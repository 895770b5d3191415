//! [`Pushers`], through which the reclaim loop starts, informs and stops the threads of all targets.
//!
//! Only one reclaim loop of a zone is active at a time, and only that loop pushes. So a receiver gets each series
//! once, however many readers there are.

use std::sync::Arc;
use std::thread::JoinHandle;

use rustc_hash::FxHashMap;
use shmeter_shm::{Entry, TableId, Zone};

use super::collector::Collector;
use super::queue::{Queue, Stage};
use super::sender::Sender;
use super::status::{TargetStatus, forget_former_targets};
use super::target::PushTarget;
use crate::format::catalogue::Catalogue;
use crate::scrape::series::{RemovedSeriesBuilder, SeriesWalker};
use crate::util::watchdog::Watchdog;
use crate::{Error, Metrics, Scraper};

/// The name of the collector threads and of the sender threads.
const THREAD_NAME: &str = "push";

/// What a reclaim loop is to push, and where.
#[derive(Default)]
pub(crate) struct PushSettings {
    pub(crate) targets: Vec<PushTarget>,
    /// The scraper whose series are pushed. The default is the zone's own.
    pub(crate) scraper: Option<Scraper>,
}

/// The threads of one target. Dropping this makes both end, without waiting for them.
struct Pusher {
    queue: Arc<Queue>,
    status: Arc<TargetStatus>,
    threads: Vec<JoinHandle<Option<()>>>,
}

impl Pusher {
    fn has_ended(&self) -> bool {
        self.threads.iter().all(JoinHandle::is_finished)
    }
}

impl Drop for Pusher {
    fn drop(&mut self) {
        self.status.mute();
        self.queue.advance_to(Stage::Stopped);
    }
}

pub(crate) struct Pushers {
    metrics: Metrics,
    pushers: Vec<Pusher>,
}

impl Pushers {
    /// Creates each target's threads, which do nothing until [`Pushers::start`].
    pub(crate) fn spawn(
        settings: PushSettings,
        metrics: &Metrics,
        watchdog: &Arc<Watchdog>,
    ) -> Result<Pushers, Error> {
        let scraper = settings.scraper.unwrap_or_else(|| metrics.scraper());
        let names = target_names(&settings.targets);
        let mut pushers = Vec::new();
        for (target, name) in settings.targets.into_iter().zip(names) {
            let queue = Arc::new(Queue::new());
            let status = Arc::new(TargetStatus::declare(metrics, name)?);
            let walker = SeriesWalker::new(metrics.zone().clone(), scraper.clone());
            let collector = Collector::new(&target, walker, queue.clone(), status.clone());
            let sender = Sender::new(target, queue.clone(), status.clone());

            let mut pusher = Pusher { queue, status, threads: Vec::new() };
            pusher.threads.push(watchdog.spawn(THREAD_NAME, move || collector.run())?);
            pusher.threads.push(watchdog.spawn(THREAD_NAME, move || sender.run())?);
            pushers.push(pusher);
        }
        Ok(Pushers { metrics: metrics.clone(), pushers })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pushers.is_empty()
    }

    /// Begins to push. Call this once the reclaim loop has become the active one, even if it has no targets.
    pub(crate) fn start(&self) {
        let names: Vec<&str> = self.pushers.iter().map(|pusher| pusher.status.name()).collect();
        // Reading fails only in a zone that was opened read-only, and this one was not.
        let _ = forget_former_targets(&self.metrics, &names);
        for pusher in &self.pushers {
            pusher.status.begin();
            pusher.queue.advance_to(Stage::Running);
        }
    }

    /// Returns the recorder to which the reclaim loop reports what it removes, or `None` if there is no target.
    pub(crate) fn removal_recorder(&self) -> Option<RemovalRecorder> {
        if self.is_empty() {
            return None;
        }
        let queues = self.pushers.iter().map(|pusher| pusher.queue.clone()).collect();
        Some(RemovalRecorder { zone: self.metrics.zone().clone(), queues, builders: FxHashMap::default() })
    }

    /// Stops writing the built-in metrics. Call this before another reader can become the active one.
    pub(crate) fn mute(&self) {
        for pusher in &self.pushers {
            pusher.status.mute();
        }
    }

    /// Tells the threads to send what is queued and then end. If `is_last_reader`, they first make one more push.
    pub(crate) fn begin_stop(&self, is_last_reader: bool) {
        for pusher in &self.pushers {
            pusher.queue.advance_to(if is_last_reader { Stage::Finishing } else { Stage::HandingOver });
        }
    }

    /// Returns the names of the targets whose threads have not ended.
    pub(crate) fn unfinished_targets(&self) -> Vec<&str> {
        self.pushers.iter().filter(|pusher| !pusher.has_ended()).map(|pusher| pusher.status.name()).collect()
    }

    /// Returns a number that changes whenever any target moves on to another request.
    pub(crate) fn progress(&self) -> u64 {
        self.pushers.iter().map(|pusher| pusher.queue.progress()).sum()
    }
}

/// Tells every target of each series that leaves the zone, so that the target gets a mark for the series.
pub(crate) struct RemovalRecorder {
    zone: Zone,
    queues: Vec<Arc<Queue>>,
    /// For each table that has lost a record, how to describe that table's series. `None` is for a table whose
    /// records are not series. No id is given to another table while this process has the zone open.
    builders: FxHashMap<TableId, Option<Arc<RemovedSeriesBuilder>>>,
}

impl RemovalRecorder {
    /// Takes note of a record that is being removed from the zone.
    pub(crate) fn record(&mut self, entry: Entry<'_>, catalogue: &Catalogue) {
        let table = entry.table();
        let describe = || RemovedSeriesBuilder::for_table(&self.zone, catalogue, table).map(Arc::new);
        let Some(builder) = self.builders.entry(table).or_insert_with(describe) else {
            return;
        };
        for queue in &self.queues {
            queue.add_removed(entry, builder);
        }
    }
}

/// Names each target by its `HOST:PORT`. A second target at the same address gets `#2` after that, and so on.
fn target_names(targets: &[PushTarget]) -> Vec<String> {
    let mut count_by_address: FxHashMap<String, u32> = FxHashMap::default();
    let mut names = Vec::new();
    for address in targets.iter().map(PushTarget::address) {
        let count = count_by_address.entry(address.clone()).or_default();
        *count += 1;
        names.push(if *count == 1 { address } else { format!("{address}#{count}") });
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::push::target::Protocol;

    #[test]
    fn names_differ_and_have_no_part_of_the_url_that_could_be_secret() {
        let urls = ["https://user:secret@a.test/secret?secret", "http://a.test/", "https://a.test:443/other"];
        let targets = urls.map(|url| PushTarget::new(Protocol::Otlp, url).unwrap());
        assert_eq!(target_names(&targets), ["a.test:443", "a.test:80", "a.test:443#2"]);
    }
}
