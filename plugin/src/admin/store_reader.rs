//! Calls the store on behalf of the admin server's handlers.
//!
//! The *store* (memory or Redis) holds the series, events and usage that have been flushed from shared
//! memory. A call to it blocks, perhaps for long, so each call runs on one of Tokio's blocking threads.
//! Scrapes and health checks therefore never wait for the store.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shmeter::{FlushHandle, FlushStatus};
use tokio::sync::Semaphore;

use super::error::ApiError;

/// The number of calls to the store that may run at once.
const MAX_CONCURRENT_CALLS: usize = 2;
/// How long a call may wait for one of the running calls to finish.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);

/// The flush of this process's reclaim loop, which changes if the loop is replaced. Clones share the flush.
#[derive(Clone)]
pub(crate) struct CurrentFlush(Arc<Mutex<FlushHandle>>);

impl CurrentFlush {
    pub(super) fn get(&self) -> FlushHandle {
        self.0.lock().clone()
    }

    pub(crate) fn replace(&self, flush: FlushHandle) {
        *self.0.lock() = flush;
    }
}

/// Runs a limited number of blocking calls to the store at a time.
pub(super) struct StoreReader {
    /// The handle through which the store is called. The flush owns the connection to the store.
    pub(super) flush: CurrentFlush,
    /// Each running call holds one permit.
    permits: Arc<Semaphore>,
}

impl StoreReader {
    pub(super) fn new(flush: FlushHandle) -> StoreReader {
        let flush = CurrentFlush(Arc::new(Mutex::new(flush)));
        StoreReader { flush, permits: Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS)) }
    }

    /// Returns the state of the flush. This does not call the store.
    pub(super) fn flush_status(&self) -> FlushStatus {
        self.flush.get().status()
    }

    /// Runs `call` on a blocking thread, and returns its result.
    ///
    /// A handler whose response can be large also serializes it inside `call`, to keep that work off the
    /// thread that serves HTTP.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce(&FlushHandle) -> Result<T, shmeter::Error> + Send + 'static,
    ) -> Result<T, ApiError> {
        // Acquiring fails only if the semaphore is closed, which it never is, so only the timeout is checked.
        let acquire = self.permits.clone().acquire_owned();
        let permit = tokio::time::timeout(QUEUE_TIMEOUT, acquire).await.map_err(|_| ApiError::StoreBusy)?;

        let flush = self.flush.get();
        let task = tokio::task::spawn_blocking(move || {
            // The task holds the permit, because the call runs to its end even if the request is abandoned.
            let _permit = permit;
            call(&flush)
        });
        let result = task.await.map_err(ApiError::StoreTask)?;
        result.map_err(ApiError::from_store_call)
    }
}
