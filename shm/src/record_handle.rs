//! [`RecordHandle`], which writes to one key repeatedly without hashing it and searching each time.
//!
//! The handle caches the record's location. The cache expires whenever the reclaimer advances the zone's
//! *epoch*, a counter that it raises before it frees records (see `raw/cached_ref.rs`). The handle keeps
//! its key as well, so that it can then look the record up again.
//!
//! A *pinned* thread has shown in the zone that it is using records, which keeps the reclaimer from
//! freeing any that it can reach (see `pin.rs`).

use crate::raw::cached_ref::CachedRef;
use crate::raw::key::{BorrowedKey, Key};
use crate::raw::record::TableId;
use crate::sync::AtomicU64;
use crate::table::Table;
use crate::zone::Zone;

/// A key of a table, together with the remembered location of its record. See [`Table::keep`].
///
/// The handle follows the key. If the record is deleted or expires and is then created again, the
/// handle writes to the new record. It does not keep the record from expiring.
pub struct RecordHandle {
    zone: Zone,
    table: TableId,
    /// The key, encoded as the 64-bit words that a record stores.
    key: Box<[u64]>,
    location: CachedRef,
}

impl Table {
    /// Returns a handle that writes to `key` without looking it up each time. This does not create
    /// the record, which need not exist yet.
    pub fn keep(&self, key: &[impl AsRef<[u8]>]) -> RecordHandle {
        let mut key_words = Vec::new();
        BorrowedKey(key).for_each_word(|word| key_words.push(word));
        RecordHandle {
            zone: self.zone.clone(),
            table: self.id,
            key: key_words.into(),
            location: CachedRef::default(),
        }
    }
}

impl RecordHandle {
    /// Passes the record's value to `write`, or returns `None` if the key has no record. This is like
    /// [`Table::update`].
    #[inline(always)]
    pub fn update<R>(&self, write: impl FnOnce(&[AtomicU64]) -> R) -> Option<R> {
        let _pin = self.zone.pin();
        let memory = self.zone.memory();
        let cached = self.location.get(memory).and_then(|record| memory.touch(record));
        let value = match cached {
            Some(record) => record.value,
            None => self.look_up()?,
        };
        Some(write(value))
    }

    /// Finds the record by its key, touches it (which postpones its expiry), and caches its location. Returns
    /// its value. The caller must be pinned.
    #[cold]
    fn look_up(&self) -> Option<&[AtomicU64]> {
        let memory = self.zone.memory();
        let record = self.location.refresh(memory, || {
            let record = memory.find(self.table, &*self.key)?;
            memory.touch(record)
        })?;
        Some(record.value)
    }
}
