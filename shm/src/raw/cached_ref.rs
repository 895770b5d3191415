//! Remembering where a record is, so that repeated writes to one key can skip the lookup.
//!
//! A remembered location is unsafe to use once the record may have been freed, because the space may
//! then hold another record. The *epoch* is a counter that the reclaimer advances before it frees
//! records. A record that is *alive* (neither deleted nor expired) during one epoch is not freed until a
//! later epoch has begun (see `epoch.rs`). So the location is stored with the epoch in which the record
//! was seen alive, and a pinned thread may use it for as long as the zone is still in that epoch.
//!
//! A thread is *pinned* while it has noted in the zone that it is using records. The reclaimer frees no
//! record that a pinned thread can reach.
//!
//! ```text
//!  63                          32 31                           0
//! |    location of the record    |   low 32 bits of the epoch   |
//! ```

use super::memory::Memory;
use super::record::{Record, RecordRef};
use crate::sync::AtomicU64;
use crate::sync::Ordering::{Acquire, Release};

const LOCATION_SHIFT: u32 = 32;

/// The location of a record, valid for one epoch. It lives in the process's own memory, and is one
/// atomic word so that threads can share it. The default value refers to no record.
#[derive(Default)]
pub(crate) struct CachedRef(AtomicU64);

impl CachedRef {
    /// Returns the remembered record, or `None` if there is none or the epoch has changed. The record
    /// may have been deleted or have expired since it was remembered.
    ///
    /// The caller must be pinned.
    #[inline(always)]
    pub(crate) fn get<'a>(&self, memory: &Memory<'a>) -> Option<Record<'a>> {
        // Acquire pairs with the Release in `refresh`, so that a thread sees the contents of a record
        // that another thread looked up.
        let word = self.0.load(Acquire);
        let cached_epoch = word as u32;
        if cached_epoch != memory.epoch().0 as u32 {
            return None;
        }
        memory.record(RecordRef((word >> LOCATION_SHIFT) as u32))
    }

    /// Calls `find`, which must return only a live record, and remembers and returns that record.
    ///
    /// The caller must be pinned.
    pub(crate) fn refresh<'a>(
        &self,
        memory: &Memory<'a>,
        find: impl FnOnce() -> Option<Record<'a>>,
    ) -> Option<Record<'a>> {
        // The epoch is read before the lookup. If it were read after, the record could be deleted and the
        // epoch advance in between. The location would then be stored with an epoch in which the record may
        // be freed.
        let epoch = memory.epoch();
        let record = find()?;
        let word = (u64::from(record.location.0) << LOCATION_SHIFT) | u64::from(epoch.0 as u32);
        // Release pairs with the Acquire in `get`.
        self.0.store(word, Release);
        Some(record)
    }
}
