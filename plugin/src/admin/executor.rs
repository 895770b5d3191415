//! Runs the admin server's walks of the zone (the shared-memory file that holds the metrics) on another thread,
//! and replaces that thread if it hangs.
//!
//! Walking a large zone is slow, so the thread that serves HTTP never does it. Handlers queue their work
//! through a [`ScrapeExecutor`] and await the result, and one [worker](super::scrape_worker) runs the queue.
//!
//! A scrape calls the collectors of any `prometheus` registry that a user's program has included, and a
//! collector may block for ever. The requests that wait for a hung worker then fail, and later ones get a new
//! worker. A thread cannot be killed, so only a few hung workers are left behind.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shmeter::{Metrics, Scrape, Scraper};
use tokio::sync::oneshot;

use super::body::{BodyReceiver, Chunk};
use super::error::ApiError;
use super::scrape_worker::{Activity, Job, ScrapeFaults, WorkerHandle};
use super::workers::Fault;

/// A worker counts as hung once it has spent this long on one job.
const HANG_TIMEOUT: Duration = Duration::from_secs(30);
/// While this many replaced workers are still hung, no further one is replaced.
const MAX_ABANDONED_WORKERS: usize = 4;

/// A handle for queueing work on the worker thread. Dropping the handle ends the thread.
pub(super) struct ScrapeExecutor {
    /// [`HANG_TIMEOUT`], except in tests.
    hang_timeout: Duration,
    workers: Mutex<Workers>,
}

/// The current worker, and what is needed to replace it.
struct Workers {
    metrics: Metrics,
    /// Each worker gets a clone of this scraper.
    scraper: Scraper,
    faults: Arc<ScrapeFaults>,
    current: WorkerHandle,
    /// The threads of the workers that have been replaced. Each exits if its job ever ends.
    abandoned: Vec<std::thread::JoinHandle<()>>,
    /// Whether the log already says that the current worker hangs and cannot be replaced.
    has_logged_hang: bool,
}

impl ScrapeExecutor {
    /// Starts the worker thread.
    pub(super) fn spawn(metrics: Metrics, scraper: Scraper) -> io::Result<ScrapeExecutor> {
        let faults = Arc::new(ScrapeFaults::default());
        let current = WorkerHandle::spawn(metrics.clone(), scraper.clone(), faults.clone())?;
        let workers =
            Workers { metrics, scraper, faults, current, abandoned: Vec::new(), has_logged_hang: false };
        Ok(ScrapeExecutor { hang_timeout: HANG_TIMEOUT, workers: Mutex::new(workers) })
    }

    /// Queues `scrape`, and returns the first chunk of its body, with a receiver for any further chunks.
    pub(super) async fn render(&self, scrape: Scrape) -> Result<(Chunk, BodyReceiver), ApiError> {
        let (client, started) = oneshot::channel::<BodyReceiver>();
        let first_chunk = async {
            let mut receiver = started.await.ok()?;
            let chunk = receiver.next_chunk().await?;
            Some((chunk, receiver))
        };
        self.submit(Job::Render { scrape, client }, first_chunk).await
    }

    /// Calls `function` on the worker thread, and returns its result.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        function: impl FnOnce(&Metrics) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let (sender, receiver) = oneshot::channel();
        let job = Job::Run(Box::new(move |metrics| {
            // A request that has already failed must not delete series when a hung worker goes on.
            if !sender.is_closed() {
                // Sending fails only if the request has been abandoned, and then nobody needs the result.
                let _ = sender.send(function(metrics));
            }
        }));
        self.submit(job, async { receiver.await.ok() }).await
    }

    /// Returns the counts of the jobs that have panicked or hung.
    pub(super) fn faults(&self) -> Arc<ScrapeFaults> {
        self.workers.lock().faults.clone()
    }

    /// Returns whether the worker hangs and cannot be replaced, so that every job fails.
    pub(super) fn is_stuck(&self) -> bool {
        self.workers.lock().replace_if_hung(self.hang_timeout).is_err()
    }

    /// Queues `job`, and waits for its `result`, which is `None` if the job has failed.
    async fn submit<T>(&self, job: Job, result: impl Future<Output = Option<T>>) -> Result<T, ApiError> {
        let activity = self.queue(job)?;
        tokio::select! {
            biased;
            result = result => result.ok_or(ApiError::ZoneJobFailed),
            () = activity.busy_for(self.hang_timeout) => {
                self.workers.lock().replace_if_hung(self.hang_timeout)?;
                Err(ApiError::ZoneWorkerHung)
            }
        }
    }

    /// Gives `job` to a worker that does not hang, and returns that worker's activity.
    fn queue(&self, job: Job) -> Result<Arc<Activity>, ApiError> {
        let mut workers = self.workers.lock();
        workers.replace_if_hung(self.hang_timeout)?;
        workers.current.jobs.send(job).map_err(|_| ApiError::ZoneJobFailed)?;
        Ok(workers.current.activity.clone())
    }
}

impl Workers {
    /// Replaces the current worker if it has spent `timeout` on one job. Fails if it cannot be replaced.
    fn replace_if_hung(&mut self, timeout: Duration) -> Result<(), ApiError> {
        if self.current.activity.job_age() < timeout {
            self.has_logged_hang = false;
            return Ok(());
        }
        self.abandoned.retain(|thread| !thread.is_finished());
        if self.abandoned.len() < MAX_ABANDONED_WORKERS
            && let Ok(replacement) =
                WorkerHandle::spawn(self.metrics.clone(), self.scraper.clone(), self.faults.clone())
        {
            log::error!(
                "the scrape thread has hung for {timeout:?}, perhaps in a collector, and is replaced"
            );
            self.faults.count(Fault::Hang);
            let hung = std::mem::replace(&mut self.current, replacement);
            self.abandoned.push(hung.thread);
            return Ok(());
        }

        if !self.has_logged_hang {
            log::error!("the scrape thread hangs, perhaps in a collector, and cannot be replaced any more");
            self.has_logged_hang = true;
        }
        Err(ApiError::ZoneWorkerHung)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn executor(folder: &tempfile::TempDir) -> ScrapeExecutor {
        let metrics = Metrics::open(folder.path().join("zone"), 1 << 20).unwrap();
        let scraper = metrics.scraper();
        ScrapeExecutor::spawn(metrics, scraper).unwrap()
    }

    /// Runs a job that blocks until the returned sender is dropped, and waits until its request fails.
    async fn hang(executor: &mut ScrapeExecutor) -> mpsc::Sender<()> {
        let (release, released) = mpsc::channel();
        executor.hang_timeout = Duration::from_millis(10);
        let outcome = executor.run(move |_| released.recv()).await;
        assert!(matches!(outcome, Err(ApiError::ZoneWorkerHung)));
        release
    }

    #[tokio::test]
    async fn a_job_that_panics_fails_alone() {
        let folder = tempfile::tempdir().unwrap();
        let executor = executor(&folder);
        let outcome = executor.run::<()>(|_| panic!("a bug in a job")).await;
        assert!(matches!(outcome, Err(ApiError::ZoneJobFailed)));
        assert!(executor.render(Scrape::default()).await.is_ok());
    }

    #[tokio::test]
    async fn a_worker_that_hangs_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let mut executor = executor(&folder);
        let _release = hang(&mut executor).await;
        assert_eq!(executor.faults().take(Fault::Hang), 1);
        executor.hang_timeout = HANG_TIMEOUT;
        assert!(executor.render(Scrape::default()).await.is_ok());
    }

    #[tokio::test]
    async fn the_executor_is_stuck_only_while_too_many_workers_hang() {
        let folder = tempfile::tempdir().unwrap();
        let mut executor = executor(&folder);
        let mut releases = Vec::new();
        while !executor.is_stuck() {
            releases.push(hang(&mut executor).await);
        }
        assert!(releases.len() > MAX_ABANDONED_WORKERS);

        releases.clear();
        while executor.is_stuck() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
