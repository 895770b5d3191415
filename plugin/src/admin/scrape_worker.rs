//! The thread that walks the zone (the shared-memory file that holds the metrics) for the admin server.
//!
//! It runs the jobs that the [executor](super::executor) queues. A job that panics, as a collector in a user's
//! `prometheus` registry may, fails only the requests that wait for that job.
//!
//! Two rules keep the cost of scrapes bounded:
//!
//! - Identical scrapes that queue up while the worker is busy share one render.
//! - Rendered scrapes that are still being sent have a memory budget. When it is exceeded the oldest are
//!   cancelled, so slow clients cannot pile up memory.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shmeter::{Metrics, Scrape, Scraper};
use tokio::sync::oneshot;

use super::body::{Backlog, BodyReceiver, BodySender};
use super::workers::Fault;

/// The memory budget for unsent scrapes is at least this many bytes.
const MIN_BUDGET_BYTES: usize = 32 << 20;
/// The budget also has room for this many copies of the largest unsent scrape, however large that is.
const MIN_BUDGET_SCRAPES: usize = 4;

/// A running worker. Its thread exits once `jobs` has been dropped and the queue is empty.
pub(super) struct WorkerHandle {
    pub(super) jobs: mpsc::Sender<Job>,
    pub(super) activity: Arc<Activity>,
    pub(super) thread: JoinHandle<()>,
}

/// One item in the worker's queue.
pub(super) enum Job {
    /// Render the response body that `scrape` describes, and give `client` a receiver for that body.
    Render { scrape: Scrape, client: WaitingClient },
    /// Call a function that reads or changes the zone.
    Run(Box<dyn FnOnce(&Metrics) + Send>),
}

/// A handler that waits for the render of its scrape to start.
type WaitingClient = oneshot::Sender<BodyReceiver>;

impl WorkerHandle {
    /// Starts a worker's thread.
    pub(super) fn spawn(
        metrics: Metrics,
        scraper: Scraper,
        faults: Arc<ScrapeFaults>,
    ) -> io::Result<WorkerHandle> {
        let (jobs, queue) = mpsc::channel();
        let activity = Arc::new(Activity::default());
        let worker =
            ScrapeWorker { metrics, scraper, activity: activity.clone(), faults, backlogs: Vec::new() };
        let thread = std::thread::Builder::new().name("scrape".into()).spawn(move || worker.run(&queue))?;
        Ok(WorkerHandle { jobs, activity, thread })
    }
}

/// Counts the jobs that have panicked or hung.
#[derive(Default)]
pub(crate) struct ScrapeFaults {
    panics: AtomicU64,
    hangs: AtomicU64,
}

impl ScrapeFaults {
    pub(super) fn count(&self, fault: Fault) {
        self.counter(fault).fetch_add(1, Relaxed);
    }

    /// Returns how often `fault` has happened since the last call.
    pub(crate) fn take(&self, fault: Fault) -> u64 {
        self.counter(fault).swap(0, Relaxed)
    }

    fn counter(&self, fault: Fault) -> &AtomicU64 {
        match fault {
            Fault::Panic => &self.panics,
            Fault::Hang => &self.hangs,
        }
    }
}

/// Shows other threads how long a worker has spent on its current job.
#[derive(Default)]
pub(super) struct Activity {
    /// `None` while the worker is idle.
    job_started_at: Mutex<Option<Instant>>,
}

impl Activity {
    /// Returns how long the current job has been running, or zero if there is none.
    pub(super) fn job_age(&self) -> Duration {
        self.job_started_at.lock().map_or(Duration::ZERO, |started_at| started_at.elapsed())
    }

    /// Waits until some job has been running for `duration`.
    pub(super) async fn busy_for(&self, duration: Duration) {
        while let Some(remaining) = duration.checked_sub(self.job_age()) {
            tokio::time::sleep(remaining).await;
        }
    }
}

/// The state of the worker thread.
struct ScrapeWorker {
    metrics: Metrics,
    scraper: Scraper,
    activity: Arc<Activity>,
    faults: Arc<ScrapeFaults>,
    /// One backlog for each rendered scrape that clients may still be reading, oldest first. A backlog counts
    /// the scrape's unsent bytes, and is dropped when the last of its clients is done.
    backlogs: Vec<Weak<Backlog>>,
}

/// A scrape, and all the clients that will share its render.
struct SharedRender {
    scrape: Scrape,
    clients: Vec<WaitingClient>,
}

/// A backlog, and its size at one moment. The real size keeps shrinking as clients read.
struct MeasuredBacklog {
    backlog: Arc<Backlog>,
    bytes: usize,
}

impl ScrapeWorker {
    /// Runs jobs until the queue is closed.
    fn run(mut self, queue: &mpsc::Receiver<Job>) {
        while let Ok(first_job) = queue.recv() {
            let mut batch = vec![first_job];
            batch.extend(queue.try_iter());
            self.run_batch(batch);
        }
    }

    /// Runs `batch`, which is all the jobs that were queued when the worker became free. The functions of the
    /// `Job::Run`s are called first, and then each distinct scrape is rendered once.
    fn run_batch(&mut self, batch: Vec<Job>) {
        let mut renders: Vec<SharedRender> = Vec::new();
        for job in batch {
            match job {
                Job::Run(function) => self.run_job(|worker| function(&worker.metrics)),
                Job::Render { scrape, client } => {
                    match renders.iter_mut().find(|render| render.scrape == scrape) {
                        Some(render) => render.clients.push(client),
                        None => renders.push(SharedRender { scrape, clients: vec![client] }),
                    }
                }
            }
        }
        for render in renders {
            self.run_job(|worker| worker.render(render));
        }
    }

    /// Runs `job`, and survives its panic. Unwinding drops the job's channels, which fails its requests.
    fn run_job(&mut self, job: impl FnOnce(&mut ScrapeWorker)) {
        *self.activity.job_started_at.lock() = Some(Instant::now());
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| job(self))) {
            let formatted_message = panic.downcast_ref::<String>().map(String::as_str);
            let message = formatted_message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            log::error!("a scrape or a request about the zone has failed, because it panicked: {message}");
            self.faults.count(Fault::Panic);
            // The panic may have left the scraper's caches half updated, and a clone starts without them.
            self.scraper = self.scraper.clone();
        }
        *self.activity.job_started_at.lock() = None;
    }

    fn render(&mut self, render: SharedRender) {
        let mut sender = BodySender::new();
        let mut has_clients = false;
        for client in render.clients {
            // Sending fails if the request was abandoned while it was queued.
            has_clients |= client.send(sender.subscribe()).is_ok();
        }
        if !has_clients {
            return;
        }

        // If the render fails, the sender is dropped without a last chunk, which tells the clients that
        // the body is incomplete.
        if self.scraper.write(&render.scrape, &mut sender).is_ok() {
            let backlog = sender.finish();
            self.backlogs.push(Arc::downgrade(&backlog));
            self.enforce_memory_budget();
        }
    }

    /// Cancels the oldest unsent scrapes until the rest fit in the budget, and forgets the finished ones.
    fn enforce_memory_budget(&mut self) {
        let unsent: Vec<MeasuredBacklog> = self
            .backlogs
            .drain(..)
            .filter_map(|backlog| backlog.upgrade())
            .map(|backlog| MeasuredBacklog { bytes: backlog.unsent_bytes(), backlog })
            .collect();
        let largest_bytes = unsent.iter().map(|measured| measured.bytes).max().unwrap_or(0);
        let budget_bytes = MIN_BUDGET_BYTES.max(MIN_BUDGET_SCRAPES * largest_bytes);

        let mut total_bytes: usize = unsent.iter().map(|measured| measured.bytes).sum();
        for MeasuredBacklog { backlog, bytes } in unsent {
            if total_bytes > budget_bytes {
                backlog.cancel();
                total_bytes -= bytes;
            } else {
                self.backlogs.push(Arc::downgrade(&backlog));
            }
        }
    }
}
