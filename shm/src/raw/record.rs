//! A record: one key and its value, as they are stored in the zone's heap.
//!
//! # Layout
//!
//! A record is a run of 64-bit words. It starts on a *granule*, the 32-byte unit of allocation.
//!
//! ```text
//!        63                          32 31                           0
//! link  |           table id           |   next record in the chain   |
//!        63               26 25      14 13          2 1              0
//! state |       stamp      | key words | value words |      tag      |
//! key   | ...                                                         |
//! value | ...                                                         |
//! ```
//!
//! - The table id names the record's *table*, which is a set of records such as the series of one metric.
//! - The *chain* is the linked list of the records in one hash bucket.
//! - The stamp of an idle record is the time at which it became idle. The stamp of a dead record may be a
//!   [`DeadStage`].
//! - The tag says which of the three states below the record is in.
//!
//! # States
//!
//! The *reclaimer* is the one thread per zone that expires records and frees their space. It visits every
//! record once in each *pass*. In this file, a *writer* is any thread that changes a record's value.
//!
//! ```text
//!           reclaimer            reclaimer, in a later pass, once expired
//! touched ------------> idle -------------------------------------------> dead
//!    ^                   |                                                 ^
//!    +------ writer -----+               delete, from touched or idle -----+
//! ```
//!
//! - A *touched* record has been created or written since the reclaimer last made it idle.
//! - An *idle* record has not been written since the time in its stamp. The reclaimer writes that
//!   time, so writers never have to read a clock.
//! - A *dead* record has been deleted or has expired. Lookups ignore it, and it never comes back.
//!
//! No write lands in an expired record, although a writer touches a record and then writes it in two steps:
//!
//! - Every arrow is one atomic operation on the state word. When a writer and the reclaimer race for an idle
//!   record, either the touch succeeds and the expiry fails, or the writer finds the record dead.
//! - The reclaimer may make a record idle between a writer's two steps. It can expire the record only in a
//!   later pass, and each pass ends by waiting for the writes that are in progress (`sweep.rs`).
//!
//! The state word is always accessed with `Relaxed`, because it orders no other memory. A record's
//! contents are published through its chain (`insert.rs`), and the reuse of its space is ordered by
//! the epoch, a counter by which the reclaimer waits for threads that may still use it (`epoch.rs`).

use crate::sync::AtomicU64;
use crate::sync::Ordering::{Acquire, Relaxed, Release};

/// The number of words in a granule, the unit of allocation.
pub(crate) const GRANULE_WORDS: usize = 4;
/// The number of words before the key: the link and the state.
pub(crate) const HEADER_WORDS: usize = 2;
/// The largest number of words in a key, and also in a value.
pub(crate) const MAX_WORDS: usize = (1 << LENGTH_BITS) - 1;

// The positions of the two words in the header.
const LINK_WORD: usize = 0;
const STATE_WORD: usize = 1;

/// The position of the table id in the link word.
const TABLE_SHIFT: u32 = 32;

// The fields of the state word.
const LENGTH_BITS: u32 = 12;
const VALUE_LENGTH_SHIFT: u32 = 2;
const KEY_LENGTH_SHIFT: u32 = VALUE_LENGTH_SHIFT + LENGTH_BITS;
const STAMP_SHIFT: u32 = KEY_LENGTH_SHIFT + LENGTH_BITS;
const MAX_STAMP: u64 = u64::MAX >> STAMP_SHIFT;
const TAG_MASK: u64 = 0b11;
const LENGTHS_MASK: u64 = ((1 << STAMP_SHIFT) - 1) & !TAG_MASK;

// The tags. `DEAD` has both bits set, so that one atomic OR turns any state into it.
const TOUCHED: u64 = 0b01;
const IDLE: u64 = 0b10;
const DEAD: u64 = 0b11;

/// The location of a record: the index of its first granule in the heap, plus [`RecordRef::FIRST`].
///
/// The zone cannot store pointers, because each process maps it at a different address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RecordRef(pub(crate) u32);

impl RecordRef {
    /// Refers to no record, and so ends a chain.
    pub(crate) const NULL: RecordRef = RecordRef(0);
    /// The location of the heap's first granule. A declared table's id is the location of the record that
    /// describes the table, and the built-in tables have the ids 0 and 1. Locations start at 2 so that these
    /// ids cannot clash. That also leaves 0 free for [`RecordRef::NULL`].
    const FIRST: u32 = 2;

    pub(crate) fn from_granule(granule: usize) -> RecordRef {
        RecordRef(granule as u32 + RecordRef::FIRST)
    }

    /// Returns the index of the record's first granule.
    ///
    /// The reserved numbers wrap around to an index beyond any heap. The bounds check on the heap
    /// therefore rejects [`RecordRef::NULL`] too, and callers need no separate test for it.
    #[inline(always)]
    pub(crate) fn granule(self) -> usize {
        self.0.wrapping_sub(RecordRef::FIRST) as usize
    }
}

/// Identifies a table within one zone, for as long as the zone stays open.
// The id of a user's table is the location of the catalogue record that describes the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableId(pub(crate) RecordRef);

impl TableId {
    /// The built-in table whose records describe the users' tables. See `catalogue.rs`.
    pub(crate) const CATALOGUE: TableId = TableId(RecordRef(0));
    /// The built-in table behind in-flight gauges. It counts the open requests of a series separately for
    /// each process, so that a dead process's requests can be left out. See `hold.rs`.
    pub(crate) const HOLDS: TableId = TableId(RecordRef(1));

    /// Returns the id as the number that is stored and hashed.
    #[inline(always)]
    pub(crate) fn to_word(self) -> u64 {
        let TableId(location) = self;
        u64::from(location.0)
    }

    /// Reads an id from the lower half of `word`.
    #[inline(always)]
    pub(crate) fn from_word(word: u64) -> TableId {
        TableId(RecordRef(word as u32))
    }
}

/// A time on the zone's clock, in milliseconds. That clock is a counter in the zone, and runs only while
/// there is a reclaimer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Millis(pub(crate) u64);

/// How far the reclaimer has got with removing a dead record.
///
/// The stage is stored in the record's stamp, as a value that the zone's clock does not reach.
#[derive(Clone, Copy)]
#[repr(u64)]
pub(crate) enum DeadStage {
    /// The reclaimer has set the record's bit in the zone's bitmap of changed records (`changes.rs`), so that
    /// a flush takes any write made just before the deletion. This stage keeps the next pass from setting
    /// the bit again, which would keep the record from ever being freed.
    Marked = MAX_STAMP,
    /// The record has been taken out of its chain, and is waiting to be freed.
    Unlinked = MAX_STAMP - 1,
}

/// A copy of a record's state word.
#[derive(Clone, Copy)]
pub(crate) struct State(u64);

impl State {
    /// Returns whether the tag is one of the three states. Any other tag is damage.
    pub(crate) fn is_valid(self) -> bool {
        self.0 & TAG_MASK != 0
    }

    #[inline(always)]
    pub(crate) fn is_touched(self) -> bool {
        self.0 & TAG_MASK == TOUCHED
    }

    #[inline(always)]
    fn is_idle(self) -> bool {
        self.0 & TAG_MASK == IDLE
    }

    #[inline(always)]
    pub(crate) fn is_dead(self) -> bool {
        self.0 & TAG_MASK == DEAD
    }

    /// Returns whether the record is dead and `stage` is the last stage that was set on it.
    pub(crate) fn is_dead_at(self, stage: DeadStage) -> bool {
        self.is_dead() && self.stamp() == stage as u64
    }

    /// Returns when the record became idle, or `None` if it is not idle.
    pub(crate) fn idle_since(self) -> Option<Millis> {
        self.is_idle().then_some(Millis(self.stamp()))
    }

    /// Returns for how many milliseconds the record has been idle, or `None` if it is not idle.
    pub(crate) fn idle_millis(self, now: Millis) -> Option<u64> {
        let since = self.idle_since()?;
        // The stamp holds only the low bits of the clock, so the difference wraps at the same width.
        Some(now.0.wrapping_sub(since.0) & MAX_STAMP)
    }

    #[inline(always)]
    fn stamp(self) -> u64 {
        self.0 >> STAMP_SHIFT
    }

    #[inline(always)]
    fn key_words(self) -> usize {
        (self.0 >> KEY_LENGTH_SHIFT) as usize & MAX_WORDS
    }

    #[inline(always)]
    fn value_words(self) -> usize {
        (self.0 >> VALUE_LENGTH_SHIFT) as usize & MAX_WORDS
    }

    /// Returns a state word with the same lengths, and a new tag and stamp.
    fn with_tag_and_stamp(self, tag: u64, stamp: u64) -> u64 {
        (stamp << STAMP_SHIFT) | (self.0 & LENGTHS_MASK) | tag
    }
}

/// The state in which [`Record::touch`] found a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Touch {
    /// The record was touched already, and may be written.
    AlreadyTouched,
    /// The record was idle. This call has made it touched, and it may be written.
    WasIdle,
    /// The record is dead, and must not be written.
    Dead,
}

/// A bounds-checked view of a record.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) location: RecordRef,
    header: &'a [AtomicU64; HEADER_WORDS],
    pub(crate) key: &'a [AtomicU64],
    pub(crate) value: &'a [AtomicU64],
}

impl<'a> Record<'a> {
    /// Views the record at the start of `words`. Returns `None` if it would run past their end.
    #[inline(always)]
    pub(crate) fn parse(location: RecordRef, words: &'a [AtomicU64]) -> Option<Self> {
        let (header, after_header) = words.split_first_chunk::<HEADER_WORDS>()?;
        let state = State(header[STATE_WORD].load(Relaxed));
        let (key, after_key) = after_header.split_at_checked(state.key_words())?;
        let value = after_key.get(..state.value_words())?;
        Some(Record { location, header, key, value })
    }

    /// Writes the header of a new, touched record at the start of `words`, which no other thread
    /// can reach yet. The caller fills in the key and the value.
    ///
    /// Returns `None` if the record would run past the end of `words`.
    pub(crate) fn initialize(
        location: RecordRef,
        words: &'a [AtomicU64],
        table: TableId,
        key_words: usize,
        value_words: usize,
    ) -> Option<Self> {
        let [link, state] = words.first_chunk()?;
        let lengths = (key_words << KEY_LENGTH_SHIFT) | (value_words << VALUE_LENGTH_SHIFT);
        link.store(link_word(table, RecordRef::NULL), Relaxed);
        state.store(lengths as u64 | TOUCHED, Relaxed);
        Record::parse(location, words)
    }

    /// Reads all of the record's words in order, starting with the header.
    pub(crate) fn words(self) -> impl Iterator<Item = u64> {
        let words = self.header.iter().chain(self.key).chain(self.value);
        words.map(|word| word.load(Relaxed))
    }

    /// Returns the record's length in words, including the header.
    pub(crate) fn word_count(self) -> usize {
        HEADER_WORDS + self.key.len() + self.value.len()
    }

    /// Returns the table that the record belongs to.
    #[inline(always)]
    pub(crate) fn table(self) -> TableId {
        TableId::from_word(self.header[LINK_WORD].load(Relaxed) >> TABLE_SHIFT)
    }

    /// Returns the next record in the chain, which is [`RecordRef::NULL`] at the end.
    #[inline(always)]
    pub(crate) fn next(self) -> RecordRef {
        // Acquire pairs with the Release in `set_next`.
        RecordRef(self.header[LINK_WORD].load(Acquire) as u32)
    }

    /// Links the record to `next`.
    ///
    /// A plain store is enough, because only one thread at a time changes the link: the record's creator
    /// until the record is published, and the reclaimer afterwards.
    pub(crate) fn set_next(self, next: RecordRef) {
        // Release pairs with the Acquire in `next`, so that a thread that follows the link sees the
        // next record fully initialized.
        self.header[LINK_WORD].store(link_word(self.table(), next), Release);
    }

    #[inline(always)]
    pub(crate) fn state(self) -> State {
        State(self.header[STATE_WORD].load(Relaxed))
    }

    /// Makes the record touched unless it is dead. A writer must do this before each write.
    ///
    /// A record that is written often is nearly always touched already, which costs only one load.
    #[inline(always)]
    pub(crate) fn touch(self) -> Touch {
        if self.state().is_touched() {
            return Touch::AlreadyTouched;
        }
        Self::touch_if_idle(&self.header[STATE_WORD])
    }

    /// The slow path of [`Record::touch`].
    #[cold]
    fn touch_if_idle(state_word: &AtomicU64) -> Touch {
        let updated = state_word.fetch_update(Relaxed, Relaxed, |word| {
            let state = State(word);
            state.is_idle().then(|| state.with_tag_and_stamp(TOUCHED, 0))
        });
        match updated {
            Ok(_) => Touch::WasIdle,
            // Another writer touched the record first.
            Err(word) if State(word).is_touched() => Touch::AlreadyTouched,
            Err(_) => Touch::Dead,
        }
    }

    /// Makes the record idle as of `now`, unless its state is no longer `expected`.
    pub(crate) fn try_set_idle(self, expected: State, now: Millis) {
        let idle = expected.with_tag_and_stamp(IDLE, now.0);
        // A failure means that the record has just been deleted, and it must stay dead.
        let _ = self.header[STATE_WORD].compare_exchange(expected.0, idle, Relaxed, Relaxed);
    }

    /// Makes an idle record dead, unless its state is no longer `expected`, as happens when a writer
    /// has touched it. Returns whether this call made it dead.
    pub(crate) fn try_expire(self, expected: State) -> bool {
        self.header[STATE_WORD].compare_exchange(expected.0, expected.0 | DEAD, Relaxed, Relaxed).is_ok()
    }

    /// Stores `stage` in a dead record.
    ///
    /// A plain store is enough, because only the reclaimer changes the state of a dead record.
    pub(crate) fn set_dead_stage(self, stage: DeadStage) {
        let state = self.state().with_tag_and_stamp(DEAD, stage as u64);
        self.header[STATE_WORD].store(state, Relaxed);
    }

    /// Makes the record dead, whatever its state. Returns whether it was alive until this call.
    pub(crate) fn delete(self) -> bool {
        let previous = State(self.header[STATE_WORD].fetch_or(DEAD, Relaxed));
        !previous.is_dead()
    }
}

#[inline(always)]
fn link_word(table: TableId, next: RecordRef) -> u64 {
    (table.to_word() << TABLE_SHIFT) | u64::from(next.0)
}
