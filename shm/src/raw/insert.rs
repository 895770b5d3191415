//! Creating a record, in such a way that of any number of racing creators exactly one succeeds.
//!
//! A *record* is a key with its value, such as one series. Each hash bucket is a linked list of records, a
//! *chain*, which starts at a *head*. The creator is *pinned* throughout, which keeps the reclaimer from
//! freeing any record that it can reach (see `epoch.rs`). It takes these steps:
//!
//! 1. It reads the head of the key's chain, and searches the chain. If the key is there, it is done.
//! 2. It counts the record against its table's limit, and allocates space.
//! 3. It fills in the record. No other thread can see the record yet, so it is called a *draft*.
//! 4. It *publishes* the draft with one compare-and-swap on the head, which must be unchanged since the
//!    search.
//! 5. If the head has changed, it searches again. If another thread has created the key meanwhile, it
//!    frees its draft and uses that thread's record. Otherwise it repeats step 4.
//!
//! Publishing is the only registration that a record needs, because scrapes and the reclaimer walk
//! these same chains. A creator that dies before step 4 leaves the table's record count too high, and space
//! that is allocated to nothing. The reclaimer repairs both (see `retention.rs` and `audit.rs`).
//!
//! The calls of `pause` name the points at which the crash tests kill the process. In other builds they
//! compile to nothing.

use super::heap::Priority;
use super::key::Key;
use super::memory::Memory;
use super::record::{HEADER_WORDS, MAX_WORDS, Record, RecordRef, TableId};
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::pause;

/// Why a record could not be created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InsertError {
    /// The table has as many records as its limit allows.
    #[error("the table is at its limit")]
    Limit,
    /// The zone has no room at the requested priority.
    #[error("the zone is full")]
    Full,
    /// The key or the value is longer than a record can hold.
    #[error("a key and a value may each be 32,760 bytes at most")]
    TooLong,
}

/// The limit that lets a table have any number of records.
pub(crate) const NO_LIMIT: u32 = u32::MAX;

/// Describes the record that [`Memory::upsert`] creates if the key is missing.
#[derive(Clone, Copy)]
pub(crate) struct RecordSpec<'a> {
    /// The length of the value in 64-bit words.
    pub(crate) value_words: usize,
    /// The first words of the value. The rest are 0.
    pub(crate) initial: &'a [u64],
    /// The record is refused if its table already has this many.
    pub(crate) limit: u32,
    /// Decides which of the zone's reserves of space the record may use.
    pub(crate) priority: Priority,
}

/// The result of [`Memory::upsert`].
pub(crate) struct Upserted<'a> {
    /// The key's record, which has been *touched*: marked as recently written. The reclaimer expires only
    /// records without that mark, so this one cannot expire during the write.
    pub(crate) record: Record<'a>,
    /// Whether this call created the record.
    pub(crate) created: bool,
}

impl<'a> Memory<'a> {
    /// Finds the record of `key` for writing, or creates it as `spec` describes. The caller must be
    /// pinned.
    pub(crate) fn upsert<K: Key + ?Sized>(
        &self,
        table: TableId,
        key: &K,
        spec: RecordSpec<'_>,
    ) -> Result<Upserted<'a>, InsertError> {
        // Every key has a head in a valid layout, so this error only takes the place of a panic.
        let head = self.head(table, key).ok_or(InsertError::Full)?;
        let find_and_touch = |first| self.touch(self.search_chain(first, table, key)?);

        // Each Acquire on the head in this function pairs with the compare-and-swap that last changed
        // the head, here or in `unlink`.
        let mut first = RecordRef(head.load(Acquire));
        if let Some(record) = find_and_touch(first) {
            return Ok(Upserted { record, created: false });
        }

        let draft = match self.create_draft(table, key, spec) {
            Ok(draft) => draft,
            Err(error) => {
                // Another thread may have created this very key since the search, and so filled the table or
                // the zone. The write can then use that thread's record, and need not fail.
                let record = find_and_touch(RecordRef(head.load(Acquire))).ok_or(error)?;
                return Ok(Upserted { record, created: false });
            }
        };

        loop {
            draft.set_next(first);
            pause("create.filled");
            // Release publishes the draft, and pairs with the Acquire loads of the head in lookups
            // and walks. The caller's pin keeps the space of `first` from being reused, so an
            // unchanged head proves that no live record has joined the chain since the search.
            match head.compare_exchange(first.0, draft.location.0, AcqRel, Acquire) {
                Ok(_) => break,
                Err(new_first) => first = RecordRef(new_first),
            }
            if let Some(record) = find_and_touch(first) {
                pause("create.lost");
                self.free_unpublished(draft.location, draft.word_count());
                self.decrement_record_count(table);
                return Ok(Upserted { record, created: false });
            }
        }
        pause("create.published");
        // If the table tracks changes, this tells their consumer, such as a flush, about the new record.
        self.mark_changed_if_tracked(table, draft.location);
        Ok(Upserted { record: draft, created: true })
    }

    /// Counts, allocates and fills in a record, without publishing it.
    fn create_draft<K: Key + ?Sized>(
        &self,
        table: TableId,
        key: &K,
        spec: RecordSpec<'_>,
    ) -> Result<Record<'a>, InsertError> {
        let key_words = key.word_count();
        if key_words.max(spec.value_words) > MAX_WORDS {
            return Err(InsertError::TooLong);
        }
        if !self.try_increment_record_count(table, spec.limit) {
            return Err(InsertError::Limit);
        }
        pause("create.counted");

        let location = self.allocate(HEADER_WORDS + key_words + spec.value_words, spec.priority);
        pause("create.allocated");
        let draft = location.and_then(|location| {
            Record::initialize(location, self.heap_from(location)?, table, key_words, spec.value_words)
        });
        let Some(draft) = draft else {
            self.decrement_record_count(table);
            return Err(InsertError::Full);
        };

        let mut stored_key = draft.key.iter();
        key.for_each_word(|word| {
            if let Some(stored_word) = stored_key.next() {
                stored_word.store(word, Relaxed);
            }
        });
        // Every word is stored, because the space may still hold a freed record's contents.
        for (index, stored_word) in draft.value.iter().enumerate() {
            let word = spec.initial.get(index).copied().unwrap_or(0);
            stored_word.store(word, Relaxed);
        }
        Ok(draft)
    }
}
