//! A pool of threads that call the store, so that a call which hangs delays only the metric that it is for.
//!
//! On a Redis Cluster, one node can be down or one slot can be migrating while the others work. The pool knows
//! nothing of nodes or slots. It runs jobs one after another for as long as they are quick, which takes one
//! thread and one connection. A job that is slow no longer counts, so the next starts beside it on another
//! thread. Each thread has its own handle on the store, and exits once it has been idle for a while.
//!
//! One thread owns the pool. It starts the jobs and collects their results, and never calls the store itself.

use std::hash::Hash;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::context::FlushContext;
use crate::store::Store;
use crate::util::watchdog;

/// After this long, a job no longer keeps another from starting.
pub(crate) const SLOW_JOB: Duration = Duration::from_millis(25);
/// One more quick job may run at a time for each this many that wait, so that many metrics are not limited to
/// one round trip after another.
const WAITING_JOBS_PER_THREAD: usize = 16;
const MAX_QUICK_JOBS: usize = 8;
/// The most jobs of each [`Attempt`] that run at a time, whether quick or slow.
const MAX_JOBS: usize = 32;
/// For how long an idle thread, with its connections, is kept.
const MAX_IDLE_TIME: Duration = Duration::from_secs(60);

/// Whether a job repeats one that failed. Retries are likely to hang, so they have limits of their own, and
/// never take the place of another job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    First,
    Retry,
}

type Job = Box<dyn FnOnce(&dyn Store) + Send>;

struct Worker {
    /// The thread exits when this is dropped.
    jobs: mpsc::Sender<Job>,
    thread: JoinHandle<()>,
}

struct RunningJob {
    /// `None` if no thread could be started, so that the job ran on the pool's own thread.
    worker: Option<Worker>,
    attempt: Attempt,
    began: Instant,
}

/// Runs jobs that return `R`, at most one at a time for each key `K`.
///
/// Dropping the pool leaves the running jobs to finish by themselves.
pub(crate) struct WorkerPool<K, R> {
    thread_name: &'static str,
    context: Arc<FlushContext>,
    store: Box<dyn Store>,
    /// The threads that have no job, each with the time at which its last one ended, oldest first.
    idle: Vec<(Worker, Instant)>,
    running: FxHashMap<K, RunningJob>,
    finished: Arc<Mutex<Vec<FinishedJob<K, R>>>>,
}

/// A job's key, and the job's result or panic.
type FinishedJob<K, R> = (K, thread::Result<R>);

impl<K: Copy + Eq + Hash + Send + 'static, R: Send + 'static> WorkerPool<K, R> {
    pub(crate) fn new(thread_name: &'static str, context: Arc<FlushContext>, store: Box<dyn Store>) -> Self {
        WorkerPool {
            thread_name,
            context,
            store,
            idle: Vec::new(),
            running: FxHashMap::default(),
            finished: Arc::default(),
        }
    }

    /// Returns the handle on the store from which the threads get theirs.
    pub(crate) fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// Whether a job with this key has been started, and its result has not been collected.
    pub(crate) fn is_running(&self, key: K) -> bool {
        self.running.contains_key(&key)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// Whether a job should start now, if `waiting` jobs are ready to. If not, ask again after [`SLOW_JOB`], or
    /// when a job has finished.
    pub(crate) fn has_room(&self, attempt: Attempt, waiting: usize) -> bool {
        let jobs = self.running.values().filter(|job| job.attempt == attempt);
        let quick_jobs = jobs.clone().filter(|job| job.began.elapsed() < SLOW_JOB).count();
        let max_quick_jobs = (1 + waiting / WAITING_JOBS_PER_THREAD).min(MAX_QUICK_JOBS);
        quick_jobs < max_quick_jobs && jobs.count() < MAX_JOBS
    }

    /// Starts `work`, for a `key` that is not running. The flush's sleeping threads are woken when it ends.
    pub(crate) fn start(
        &mut self,
        key: K,
        attempt: Attempt,
        work: impl FnOnce(&dyn Store) -> R + Send + 'static,
    ) {
        let context = self.context.clone();
        let finished = self.finished.clone();
        let job: Job = Box::new(move |store| {
            let result = catch_unwind(AssertUnwindSafe(|| work(store)));
            finished.lock().push((key, result));
            context.lifecycle.wake_all();
        });

        let began = Instant::now();
        let worker = self.idle.pop().map(|(worker, _)| worker).or_else(|| self.spawn_worker().ok());
        match &worker {
            // The thread receives for as long as the `Worker` exists, so sending cannot fail.
            Some(worker) => drop(worker.jobs.send(job)),
            // The system has refused another thread. Making the other jobs wait is better than running none.
            None => watchdog::waiting(|| job(&*self.store)),
        }
        self.running.insert(key, RunningJob { worker, attempt, began });
    }

    fn spawn_worker(&self) -> io::Result<Worker> {
        let store = self.store.handle();
        let (jobs, received) = mpsc::channel::<Job>();
        let thread = thread::Builder::new().name(self.thread_name.into()).spawn(move || {
            for job in received {
                job(&*store);
            }
        })?;
        Ok(Worker { jobs, thread })
    }

    /// Whether [`WorkerPool::collect`] would return anything.
    pub(crate) fn has_finished_jobs(&self) -> bool {
        !self.finished.lock().is_empty()
    }

    /// Returns the results of the jobs that have ended, and lets the threads go that have long been idle.
    ///
    /// If a job has panicked, the panic continues on the calling thread, whose watchdog reports it.
    pub(crate) fn collect(&mut self) -> Vec<(K, R)> {
        self.idle.retain(|(_, idle_since)| idle_since.elapsed() < MAX_IDLE_TIME);
        let finished = std::mem::take(&mut *self.finished.lock());
        let mut results = Vec::with_capacity(finished.len());
        for (key, result) in finished {
            if let Some(RunningJob { worker: Some(worker), .. }) = self.running.remove(&key) {
                self.idle.push((worker, Instant::now()));
            }
            results.push((key, result.unwrap_or_else(|panic| resume_unwind(panic))));
        }
        results
    }
}

impl<K, R> Drop for WorkerPool<K, R> {
    /// Waits for the idle threads to exit, so that none still has the zone or the store open afterwards.
    fn drop(&mut self) {
        for (Worker { jobs, thread }, _) in self.idle.drain(..) {
            drop(jobs);
            // Only dropping the store could panic, and the panic hook has then reported it.
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flush::testing::{MINUTE, TestFlush};
    use crate::store::MemoryStore;

    fn wait_for_result(pool: &mut WorkerPool<usize, thread::ThreadId>) -> (usize, thread::ThreadId) {
        pool.context.lifecycle.wait_until(MINUTE, |_| pool.has_finished_jobs());
        pool.collect().remove(0)
    }

    #[test]
    fn quick_jobs_share_a_thread_and_retries_that_hang_leave_room_for_them() {
        let flush = TestFlush::new();
        let mut pool = WorkerPool::new("test", flush.context.clone(), Box::new(MemoryStore::new()));
        // Each of these jobs hangs until its sender is dropped.
        let mut releases = Vec::new();
        for key in 0..MAX_JOBS {
            let (release, gate) = mpsc::channel::<()>();
            releases.push(release);
            pool.start(key, Attempt::Retry, move |_| {
                let _ = gate.recv();
                thread::current().id()
            });
        }
        assert!(!pool.has_room(Attempt::Retry, 1000));

        let results = [(); 2].map(|()| {
            assert!(pool.has_room(Attempt::First, 1));
            pool.start(MAX_JOBS, Attempt::First, |_| thread::current().id());
            wait_for_result(&mut pool)
        });
        assert_eq!(results[0], results[1]);
    }
}
