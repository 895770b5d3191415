//! What a program can ask of a running flush.

use std::sync::Arc;
use std::time::Duration;

use crate::Error;
use crate::flush::shared::{Shared, Stage};
use crate::store::{Millis, Store, StoreError};
use crate::usage::keeper::Keeper;

/// How long a read waits for the last reader to hand its memory store over.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(5);

/// A handle on a reader's [`Flush`](crate::Flush), which [`ReclaimHandle::flushing`](crate::ReclaimHandle::flushing)
/// gives. Its calls block. Clones are cheap, and share one connection to the store.
#[derive(Clone)]
pub struct FlushHandle {
    pub(crate) shared: Arc<Shared>,
    pub(crate) keeper: Option<Arc<Keeper>>,
    store: Arc<dyn Store>,
}

/// How a zone's flush stands.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FlushStatus {
    /// This host's name.
    pub instance: String,
    /// Whether the store answered when it was last called.
    pub up: bool,
    /// Why not. Only the reader that has the turn knows.
    pub error: Option<String>,
    /// What waits in the journal.
    pub backlog_bytes: u64,
    /// The most that the journal holds. Further changes wait in their series.
    pub capacity_bytes: u64,
    /// All that was written before this time is in the store.
    pub flushed_through: Option<Millis>,
}

impl FlushHandle {
    pub(super) fn new(
        shared: Arc<Shared>,
        keeper: Option<Arc<Keeper>>,
        store: Box<dyn Store>,
    ) -> FlushHandle {
        FlushHandle { shared, keeper, store: store.into() }
    }

    /// How the flush stands. This does not call the store.
    pub fn status(&self) -> FlushStatus {
        let Shared { settings, journal, up, last_flush, .. } = &*self.shared;
        FlushStatus {
            instance: settings.instance.clone(),
            up: up.get(()) == Some(1.0),
            error: self.shared.progress(|progress| progress.error.clone()),
            backlog_bytes: journal.backlog(),
            capacity_bytes: journal.capacity,
            flushed_through: (last_flush.get(()).filter(|&seconds| seconds != 0.0))
                .map(|seconds| Millis((seconds * 1000.0).round() as i64)),
        }
    }

    /// Has the reader with the turn flush at once, and says whether all that was written before this
    /// call is in the store. It returns `false` once the store fails, or `patience` runs out.
    pub fn flush_now(&self, patience: Duration) -> bool {
        self.shared.flush_now(patience)
    }

    /// The store, for reading. One that is not shared is empty until this reader has the turn.
    pub(crate) fn store(&self) -> Result<&dyn Store, Error> {
        let has_begun = || self.shared.wait(HANDOVER_PATIENCE, |progress| progress.stage != Stage::Waiting);
        if !self.store.capabilities().shared && has_begun() == Stage::Waiting {
            return Err(StoreError::Unavailable("another reader has the memory store".into()).into());
        }
        Ok(&*self.store)
    }
}
