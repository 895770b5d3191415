//! Tables: declaring and retiring them, and reading and writing their records by key.
//!
//! This is the public face of the lock-free code in `raw`. Each operation *pins* the thread, so that
//! the reclaimer frees no record that the thread can reach, and then calls that code. A write also
//! *touches* its record, which postpones the record's expiry.
//!
//! The calls of `pause` name the points at which the crash tests kill the process. In other builds they
//! compile to nothing.

use std::time::Duration;

use crate::entry::Entry;
use crate::file::locks::LockProber;
use crate::key_buffer::KeyBuffer;
use crate::raw::catalogue::CatalogueEntry;
use crate::raw::descriptor::Descriptor;
use crate::raw::hash::KeyHasher;
use crate::raw::heap::Priority;
use crate::raw::insert::{InsertError, NO_LIMIT, RecordSpec, Upserted};
use crate::raw::key::BorrowedKey;
use crate::raw::owner::Liveness;
use crate::raw::record::{MAX_WORDS, TableId};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, pause, prefetch};
use crate::table_info::TableInfo;
use crate::zone::Zone;

/// The settings of a table, for [`Zone::table`]. Declaring a table again replaces its settings.
#[derive(Clone, Copy, Debug, Default)]
pub struct TableOptions {
    /// How long a record lasts without a write, or `None` for no expiry.
    ttl: Option<Duration>,
}

impl TableOptions {
    /// The longest time to live. The time since a record's last write is measured in 38 bits of
    /// milliseconds, and so wraps around after a little more than this.
    const MAX_TTL: Duration = Duration::from_secs(8 * 365 * 86_400);

    /// Has the reclaimer remove records that have not been written for the time `after`.
    ///
    /// `None`, which is the default, means that records never expire. So does any time of more than
    /// eight years.
    #[must_use]
    pub fn expire(mut self, after: Option<Duration>) -> Self {
        self.ttl = after.filter(|&after| after <= Self::MAX_TTL);
        self
    }

    /// Returns the time to live as the zone stores it: in milliseconds, with 0 for no expiry.
    fn ttl_millis(self) -> u64 {
        match self.ttl {
            Some(ttl) => ttl.as_nanos().div_ceil(1_000_000).max(1) as u64,
            None => 0,
        }
    }
}

/// Options for creating a record, which [`Table::upsert`] uses if the key has no record yet.
#[derive(Clone, Copy, Debug)]
pub struct Create<'a> {
    initial: &'a [u64],
    extra: usize,
    limit: u32,
    pub(crate) priority: Priority,
}

impl Default for Create<'_> {
    fn default() -> Self {
        Create { initial: &[], extra: 0, limit: NO_LIMIT, priority: Priority::Normal }
    }
}

impl<'a> Create<'a> {
    /// Sets the first 64-bit words of the new value. They are in place before any other thread can see
    /// the record. The remaining words are 0.
    #[must_use]
    pub fn initial(mut self, words: &'a [u64]) -> Self {
        self.initial = words;
        self
    }

    /// Makes the new value this many words longer than the length that the table was declared with.
    #[must_use]
    pub fn extra(mut self, words: usize) -> Self {
        self.extra = words;
        self
    }

    /// Refuses the record with [`InsertError::Limit`] if the table already has this many records.
    ///
    /// Deleted records count until they are reclaimed, and so do records that other threads are still
    /// creating. Near the limit, a call can therefore be refused because of a concurrent call, even
    /// one that is creating the same key.
    #[must_use]
    pub fn limit(mut self, records: u32) -> Self {
        self.limit = records;
        self
    }

    /// Lets the record use the space that is set aside for `priority` and for lower priorities, once the
    /// space for ordinary records is full.
    #[must_use]
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }
}

/// A set of records in a zone. Get one from [`Zone::table`].
///
/// A record's key is a list of byte strings. Its value is an array of atomic 64-bit words, which has the
/// length that the table was declared with unless [`Create::extra`] made it longer.
///
/// The methods that read and write a value pass it to a closure. The zone frees no space while that
/// closure runs, so it must not block.
#[derive(Clone, Debug)]
pub struct Table {
    pub(crate) zone: Zone,
    pub(crate) id: TableId,
    /// The declared length of a value, in words.
    words: usize,
    /// The start of the hash, which is the same for all of the table's keys.
    hasher: KeyHasher,
}

impl Zone {
    /// Declares a table: opens it if it exists, and creates it otherwise.
    ///
    /// A table is identified by `name` together with `words`, the length of its values in 64-bit words.
    pub fn table(
        &self,
        name: impl AsRef<[u8]>,
        words: usize,
        options: TableOptions,
    ) -> Result<Table, InsertError> {
        if words > MAX_WORDS {
            return Err(InsertError::TooLong);
        }
        let _pin = self.pin();
        let CatalogueEntry { id, descriptor } = self.declare(name.as_ref(), words as u32)?;
        descriptor.ttl_millis.store(options.ttl_millis(), Relaxed);
        // Each opening of the zone gets a higher owner id than the last. From the highest id that has
        // declared the table, `Reclaimer::is_established` tells when all older openings have ended, as when
        // the workers from before a reload have exited.
        descriptor.newest_declarer.fetch_max(self.attachment.owner_id().0, Relaxed);
        Ok(Table::new(self, id, words))
    }

    /// Finds or creates a table's record in the catalogue (the zone's list of tables), and stamps it with the
    /// next value of a zone-wide count of declarations. From a changed stamp, `retire` notices that the table
    /// has been declared again since it was listed. The caller must be pinned.
    fn declare(&self, name: &[u8], value_words: u32) -> Result<CatalogueEntry<'_>, InsertError> {
        let memory = self.memory();
        loop {
            let entry = memory.find_or_create_table(name, value_words)?;
            let declaration = memory.control.declarations.fetch_add(1, Relaxed).wrapping_add(1);
            if entry.descriptor.try_note_declaration(declaration) {
                return Ok(entry);
            }
            // Another process is retiring this table. Finishing that job here avoids waiting for the process,
            // and lets the next iteration of this loop create a new table of the same name.
            let TableId(location) = entry.id;
            if let Some(record) = memory.record(location) {
                record.delete();
            }
        }
    }

    /// Opens a table that was listed by a [`View`](crate::View), without declaring it again or changing
    /// its settings. Returns `None` if the zone no longer has a table of that name and length.
    pub fn open_table(&self, table: &TableInfo) -> Option<Table> {
        let _pin = self.pin();
        let record = self.memory().find_table(&table.name, table.words as u32)?;
        Some(Table::new(self, TableId(record.location), table.words))
    }

    /// Returns whether the newest of the attachments (openings of the zone) that have declared `table` still
    /// exists.
    ///
    /// This method is for shmeter's own crates, and is not part of the public API.
    #[doc(hidden)]
    pub fn is_declarer_alive(&self, table: &TableInfo) -> bool {
        LockProber(&self.attachment.file).is_alive(table.newest_declarer)
    }

    /// Removes a table, which is called *retiring* it, unless it has been declared again since `table`
    /// was listed.
    ///
    /// Every [`View`](crate::View) shows the table as retired at once, and the reclaimer later frees its
    /// records. Processes that still have the table open may go on writing to it. Their writes are
    /// discarded, unless the table is [tracked](Table::track).
    pub fn retire(&self, table: &TableInfo) {
        let _pin = self.pin();
        if let Some(record) = self.memory().find_table(&table.name, table.words as u32)
            && let Some(descriptor) = Descriptor::from_record(record)
            && descriptor.try_begin_retirement(table.last_declaration)
        {
            record.delete();
        }
    }
}

impl Table {
    fn new(zone: &Zone, id: TableId, words: usize) -> Table {
        Table { zone: zone.clone(), id, words, hasher: zone.memory().seed.hasher(id) }
    }

    /// Returns the id that [`Entry::table`] returns for this table's records.
    pub fn id(&self) -> TableId {
        self.id
    }

    /// Returns the zone that the table is in.
    #[inline]
    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// Atomically updates the table's *tracking word*, which turns change tracking on and off.
    ///
    /// `change` is given the current word, and returns the new word or `None` to leave it. It may be
    /// called more than once. The word starts at 0, and declaring the table again does not reset it.
    ///
    /// While the word is not 0, the zone notes which records change. It keeps each changed record until
    /// [`Reclaimer::take_changed`](crate::Reclaimer::take_changed) has taken it, even if the table is
    /// retired. The zone treats all nonzero values alike, so the word can carry other data. The flush keeps
    /// the length of a metric's windows in it.
    pub fn track(&self, change: impl FnMut(u64) -> Option<u64>) {
        if let Some(descriptor) = self.zone.memory().descriptor(self.id) {
            // An `Err` only says that `change` returned `None`.
            let _ = descriptor.tracking.fetch_update(Relaxed, Relaxed, change);
        }
    }

    /// Passes the value at `key` to `read`, or returns `None` if there is no such record. Reading does
    /// not postpone the record's expiry.
    pub fn read<R>(&self, key: &[impl AsRef<[u8]>], read: impl FnOnce(&[AtomicU64]) -> R) -> Option<R> {
        let _pin = self.zone.pin();
        let record = self.zone.memory().find(self.id, &BorrowedKey(key))?;
        Some(read(record.value))
    }

    /// Passes the value at `key` to `write`, or returns `None` if there is no such record.
    ///
    /// This is the fast path. After a thread's first use of the zone, it does not allocate, make a
    /// system call or read a clock.
    #[inline(always)]
    pub fn update<R>(&self, key: &[impl AsRef<[u8]>], write: impl FnOnce(&[AtomicU64]) -> R) -> Option<R> {
        let memory = self.zone.memory();
        // The key is hashed before pinning, so that the CPU can overlap that with the pin's fence.
        let mut hasher = self.hasher;
        let mut buffer = KeyBuffer::new();
        let encoded_key = buffer.encode(&BorrowedKey(key), &mut hasher);
        let head = memory.user_head(hasher.finish())?;

        let _pin = self.zone.pin();
        let value = match encoded_key {
            Some(encoded_key) => memory.value_to_write(head, self.id, encoded_key)?,
            None => memory.search_for_value_to_write(head, self.id, &BorrowedKey(key))?,
        };
        Some(write(value))
    }

    /// Starts loading the hash bucket of `key` into the CPU's cache.
    ///
    /// Calling this for several keys before updating them lets their cache misses overlap.
    #[inline(always)]
    pub fn prefetch(&self, key: &[impl AsRef<[u8]>]) {
        if let Some(head) = self.zone.memory().head(self.id, &BorrowedKey(key)) {
            prefetch(head);
        }
    }

    /// Passes the value at `key` to `write`, after creating the record if there is none.
    ///
    /// The second argument of `write` says whether this call created the record. When several calls
    /// race to create one key, that is true for exactly one of them.
    pub fn upsert<R>(
        &self,
        key: &[impl AsRef<[u8]>],
        create: Create<'_>,
        write: impl FnOnce(&[AtomicU64], bool) -> R,
    ) -> Result<R, InsertError> {
        let _pin = self.zone.pin();
        let Upserted { record, created } = self.find_or_create(key, create)?;
        Ok(write(record.value, created))
    }

    /// Finds or creates the record of `key`, and touches it. The caller must be pinned.
    pub(crate) fn find_or_create(
        &self,
        key: &[impl AsRef<[u8]>],
        create: Create<'_>,
    ) -> Result<Upserted<'_>, InsertError> {
        let spec = RecordSpec {
            value_words: self.words.saturating_add(create.extra),
            initial: create.initial,
            limit: create.limit,
            priority: create.priority,
        };
        self.zone.memory().upsert(self.id, &BorrowedKey(key), spec)
    }

    /// Deletes the record at `key`, and returns whether there was one.
    ///
    /// The record disappears from lookups and listings at once, and the next write to the key creates
    /// a new record. The reclaimer frees the space later.
    pub fn delete(&self, key: &[impl AsRef<[u8]>]) -> bool {
        let _pin = self.zone.pin();
        let Some(record) = self.zone.memory().find(self.id, &BorrowedKey(key)) else {
            return false;
        };
        pause("delete.found");
        let was_alive = record.delete();
        pause("delete.marked");
        self.zone.memory().control.post_deletion_notice();
        was_alive
    }

    /// Deletes the records for which `should_delete` returns `true`, and returns how many it deleted.
    /// This walks the whole zone, however small the table is.
    pub fn delete_where(&self, mut should_delete: impl FnMut(Entry<'_>) -> bool) -> usize {
        let mut deleted = 0;
        self.for_each(|entry| {
            if should_delete(entry) && entry.record.delete() {
                self.zone.memory().control.post_deletion_notice();
                deleted += 1;
            }
        });
        deleted
    }

    /// Visits each record of the table once, in no particular order. This walks the whole zone,
    /// however small the table is.
    pub fn for_each(&self, mut visit: impl FnMut(Entry<'_>)) {
        self.zone.walk(self.zone.memory().sections.records(), |record| {
            if !record.state().is_dead() && record.table() == self.id {
                visit(Entry { record });
            }
        });
    }
}
