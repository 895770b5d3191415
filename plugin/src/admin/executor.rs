//! The thread that walks the zone (the shared-memory file that holds the metrics) for the admin server.
//!
//! Walking a large zone is slow, so the thread that serves HTTP never does it. Handlers queue their work
//! through a [`ScrapeExecutor`] and await the result, and one [`ScrapeWorker`] thread runs the queue.
//!
//! Two rules keep the cost of scrapes bounded:
//!
//! - Identical scrapes that queue up while the worker is busy share one render.
//! - Rendered scrapes that are still being sent have a memory budget. When it is exceeded the oldest are
//!   cancelled, so slow clients cannot pile up memory.

use std::io;
use std::sync::{Arc, Weak, mpsc};

use shmeter::{Metrics, Scrape, Scraper};
use tokio::sync::oneshot;

use super::body::{Backlog, BodyReceiver, BodySender};
use super::error::ApiError;

/// The memory budget for unsent scrapes is at least this many bytes.
const MIN_BUDGET_BYTES: usize = 32 << 20;
/// The budget also has room for this many copies of the largest unsent scrape, however large that is.
const MIN_BUDGET_SCRAPES: usize = 4;

/// A handle for queueing work on the worker thread. Dropping the handle ends the thread.
pub(super) struct ScrapeExecutor {
    jobs: mpsc::Sender<Job>,
}

/// One item in the worker's queue.
enum Job {
    /// Render the response body that `scrape` describes, and give `client` a receiver for that body.
    Render { scrape: Scrape, client: WaitingClient },
    /// Call a function that reads or changes the zone.
    Run(Box<dyn FnOnce(&Metrics) + Send>),
}

/// A handler that waits for the render of its scrape to start.
type WaitingClient = oneshot::Sender<BodyReceiver>;

impl ScrapeExecutor {
    /// Starts the worker thread.
    pub(super) fn spawn(metrics: Metrics, scraper: Scraper) -> io::Result<ScrapeExecutor> {
        let (jobs, queue) = mpsc::channel();
        let worker = ScrapeWorker { metrics, scraper, backlogs: Vec::new() };
        std::thread::Builder::new().name("scrape".into()).spawn(move || worker.run(&queue))?;
        Ok(ScrapeExecutor { jobs })
    }

    /// Queues `scrape`, and returns a receiver for its body when the render starts.
    pub(super) async fn render(&self, scrape: Scrape) -> Result<BodyReceiver, ApiError> {
        let (client, receiver) = oneshot::channel();
        self.submit(Job::Render { scrape, client }, receiver).await
    }

    /// Calls `function` on the worker thread, and returns its result.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        function: impl FnOnce(&Metrics) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let (sender, receiver) = oneshot::channel();
        let job = Job::Run(Box::new(move |metrics| {
            // Sending fails only if the request was abandoned, and then nobody needs the result.
            let _ = sender.send(function(metrics));
        }));
        self.submit(job, receiver).await
    }

    /// Queues `job`, and waits for it to send its `result`. Fails only if the worker thread has died.
    async fn submit<T>(&self, job: Job, result: oneshot::Receiver<T>) -> Result<T, ApiError> {
        self.jobs.send(job).map_err(|_| ApiError::ZoneUnreadable)?;
        result.await.map_err(|_| ApiError::ZoneUnreadable)
    }
}

/// The state of the worker thread.
struct ScrapeWorker {
    metrics: Metrics,
    scraper: Scraper,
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
    /// Runs jobs until the executor is dropped.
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
                Job::Run(function) => function(&self.metrics),
                Job::Render { scrape, client } => {
                    match renders.iter_mut().find(|render| render.scrape == scrape) {
                        Some(render) => render.clients.push(client),
                        None => renders.push(SharedRender { scrape, clients: vec![client] }),
                    }
                }
            }
        }
        for render in renders {
            self.render(render);
        }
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
