//! One key and its value.
//!
//! ```text
//!        63                          32 31                           0
//! link  |            table             |     next record in chain     |
//!        63               26 25      14 13          2 1              0
//! state |    idle since     | key words | value words |      tag      |
//! key   | ...                                                         |
//! value | ...                                                         |
//! ```
//!
//! ```text
//!           reclaimer            reclaimer, a pass later and once expired
//! touched ------------> idle -------------------------------------------> dead
//!    ^                   |                                                 ^
//!    +------ writer -----+                       delete, from either ------+
//! ```
//!
//! Every arrow is one atomic operation on the state word, so a writer and the reclaimer that race
//! for an idle record cannot both win. The state orders nothing else and is always `Relaxed`:
//! the index publishes a record's contents, and the epoch orders its reuse.

use crate::sync::{AtomicU64, Ordering::*};

/// Words in a granule, the unit of allocation.
pub(crate) const GRANULE_WORDS: usize = 4;
/// Words before the key.
pub(crate) const HEADER_WORDS: usize = 2;
/// The most words in a key, and in a value.
pub(crate) const MAX_WORDS: usize = (1 << LENGTH_BITS) - 1;

const LENGTH_BITS: u32 = 12;
const VALUE_SHIFT: u32 = 2;
const KEY_SHIFT: u32 = VALUE_SHIFT + LENGTH_BITS;
const STAMP_SHIFT: u32 = KEY_SHIFT + LENGTH_BITS;
const TAG: u64 = 0b11;
const TOUCHED: u64 = 0b01;
const IDLE: u64 = 0b10;
const DEAD: u64 = 0b11;

/// Where a record is: its first granule, counted from [`Ref::FIRST`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ref(pub(crate) u32);

impl Ref {
    /// The end of a chain.
    pub(crate) const NULL: Ref = Ref(0);
    /// Lower numbers are left for [`Ref::NULL`] and the built-in tables.
    const FIRST: u32 = 2;

    pub(crate) fn of_granule(granule: usize) -> Ref {
        Ref(granule as u32 + Ref::FIRST)
    }

    /// Out of any heap's bounds for [`Ref::NULL`], so one check serves for both.
    #[inline(always)]
    pub(crate) fn granule(self) -> usize {
        self.0.wrapping_sub(Ref::FIRST) as usize
    }
}

/// Identifies a table within one zone, for as long as the zone stays open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableId(pub(crate) Ref);

impl TableId {
    /// The table whose records describe the other tables.
    pub(crate) const CATALOGUE: TableId = TableId(Ref(0));
    /// The table of per-owner cells.
    pub(crate) const HOLDS: TableId = TableId(Ref(1));
}

/// A time on the zone's clock, in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Millis(pub(crate) u64);

/// What the reclaimer has done with a dead record, kept where an idle one has its time.
#[derive(Clone, Copy)]
#[repr(u64)]
pub(crate) enum Rite {
    /// Its last writes have been put in the map of changes.
    Marked = (1 << (64 - STAMP_SHIFT)) - 1,
    Unlinked = (1 << (64 - STAMP_SHIFT)) - 2,
}

/// A reading of a record's state word.
#[derive(Clone, Copy)]
pub(crate) struct State(u64);

impl State {
    pub(crate) fn is_valid(self) -> bool {
        self.0 & TAG != 0
    }

    #[inline(always)]
    pub(crate) fn is_touched(self) -> bool {
        self.0 & TAG == TOUCHED
    }

    #[inline(always)]
    pub(crate) fn is_dead(self) -> bool {
        self.0 & TAG == DEAD
    }

    pub(crate) fn has_had(self, rite: Rite) -> bool {
        self.is_dead() && self.0 >> STAMP_SHIFT == rite as u64
    }

    pub(crate) fn idle_since(self) -> Option<Millis> {
        (self.0 & TAG == IDLE).then_some(Millis(self.0 >> STAMP_SHIFT))
    }

    /// For how many milliseconds the record has been idle, if it is.
    pub(crate) fn idle_for(self, now: Millis) -> Option<u64> {
        Some(now.0.wrapping_sub(self.idle_since()?.0) & (u64::MAX >> STAMP_SHIFT))
    }

    #[inline(always)]
    fn length(self, shift: u32) -> usize {
        (self.0 >> shift) as usize & MAX_WORDS
    }

    fn with(self, tag: u64, stamp: Millis) -> u64 {
        let lengths = self.0 & ((1 << STAMP_SHIFT) - 1) & !TAG;
        stamp.0 << STAMP_SHIFT | lengths | tag
    }
}

/// What a writer found when it went to write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Touch {
    /// The record was touched already.
    Again,
    /// The record was idle, and this writer woke it.
    Woke,
    /// The record is dead, and must not be written.
    Dead,
}

/// A bounds-checked view of a record.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) at: Ref,
    header: &'a [AtomicU64; HEADER_WORDS],
    pub(crate) key: &'a [AtomicU64],
    pub(crate) value: &'a [AtomicU64],
}

impl<'a> Record<'a> {
    /// Views the record that `words` start with. `None` if it would run past their end.
    #[inline(always)]
    pub(crate) fn parse(at: Ref, words: &'a [AtomicU64]) -> Option<Self> {
        let (header, rest) = words.split_first_chunk::<HEADER_WORDS>()?;
        let state = State(header[1].load(Relaxed));
        let (key, rest) = rest.split_at_checked(state.length(KEY_SHIFT))?;
        let value = rest.get(..state.length(VALUE_SHIFT))?;
        Some(Record { at, header, key, value })
    }

    /// Lays out a touched record at the start of `words`, which no one else can reach yet.
    pub(crate) fn format(
        at: Ref,
        words: &'a [AtomicU64],
        table: TableId,
        key_words: usize,
        value_words: usize,
    ) -> Option<Self> {
        let [link, state] = words.first_chunk()?;
        link.store(u64::from(table.0.0) << 32, Relaxed);
        state.store((key_words << KEY_SHIFT | value_words << VALUE_SHIFT) as u64 | TOUCHED, Relaxed);
        Record::parse(at, words)
    }

    /// All of the record's words, in order.
    pub(crate) fn words(self) -> impl Iterator<Item = u64> {
        let words = self.header.iter().chain(self.key).chain(self.value);
        words.map(|word| word.load(Relaxed))
    }

    pub(crate) fn len(self) -> usize {
        HEADER_WORDS + self.key.len() + self.value.len()
    }

    #[inline(always)]
    pub(crate) fn table(self) -> TableId {
        TableId(Ref((self.header[0].load(Relaxed) >> 32) as u32))
    }

    #[inline(always)]
    pub(crate) fn next(self) -> Ref {
        // Acquire pairs with the Release in `set_next`.
        Ref(self.header[0].load(Acquire) as u32)
    }

    /// Only the creator calls this before publication, and only the reclaimer after it.
    pub(crate) fn set_next(self, next: Ref) {
        // Release pairs with the Acquire in `next`: whoever follows the link sees `next` whole.
        self.header[0].store(u64::from(self.table().0.0) << 32 | u64::from(next.0), Release);
    }

    #[inline(always)]
    pub(crate) fn state(self) -> State {
        State(self.header[1].load(Relaxed))
    }

    /// Claims the right to write. The common case is one load.
    #[inline(always)]
    pub(crate) fn touch(self) -> Touch {
        if self.state().is_touched() { Touch::Again } else { Self::wake(&self.header[1]) }
    }

    #[cold]
    fn wake(state: &AtomicU64) -> Touch {
        let woken = state.fetch_update(Relaxed, Relaxed, |word| {
            (word & TAG == IDLE).then(|| State(word).with(TOUCHED, Millis(0)))
        });
        match woken {
            Ok(_) => Touch::Woke,
            Err(word) if State(word).is_touched() => Touch::Again,
            Err(_) => Touch::Dead,
        }
    }

    /// Turns the record idle as of `now`, unless it has changed since it was `seen`.
    pub(crate) fn rest(self, seen: State, now: Millis) {
        let _ = self.header[1].compare_exchange(seen.0, seen.with(IDLE, now), Relaxed, Relaxed);
    }

    /// Turns the record dead, unless a writer has woken it since it was `seen`.
    pub(crate) fn expire(self, seen: State) -> bool {
        self.header[1].compare_exchange(seen.0, seen.0 | DEAD, Relaxed, Relaxed).is_ok()
    }

    /// For a dead record, whose state no one but the reclaimer changes.
    pub(crate) fn note(self, rite: Rite) {
        self.header[1].store(self.state().with(DEAD, Millis(rite as u64)), Relaxed);
    }

    /// Turns the record dead. Returns whether it was alive.
    pub(crate) fn kill(self) -> bool {
        !State(self.header[1].fetch_or(DEAD, Relaxed)).is_dead()
    }
}
