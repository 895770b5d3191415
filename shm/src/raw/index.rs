//! Chains of records, each hanging from a head.
//!
//! A creator fills a private record and publishes it with one compare-and-swap on the head that it
//! searched from. That is the only registration: scrapes and the reclaimer walk these same chains.
//! Records are only ever pushed at the head and only the reclaimer unlinks, so links need no marks.
//!
//! Everything here but `unlink` needs its caller to be pinned, or to be the reclaimer.

use std::ops::Range;

use super::Memory;
use super::heap::Priority;
use super::key::{Key, KeyHash};
use super::record::{GRANULE_WORDS, HEADER_WORDS, MAX_WORDS, Record, Ref, TableId, Touch};
use crate::sync::{AtomicU32, Ordering::*, pause, prefetch};

/// Why a record could not be created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InsertError {
    /// The table has as many records as its limit allows.
    #[error("the table is at its limit")]
    Limit,
    /// The zone has no room at the priority asked for.
    #[error("the zone is full")]
    Full,
    /// The key or the value is longer than a record can be.
    #[error("a key and a value may each be 32,760 bytes at most")]
    TooLong,
}

/// How the heads are divided: cells first, then the tables' records, then the catalogue.
///
/// Cells and tables can so be listed without walking every record, and a sweep in head order meets
/// holds before what they hold, and records before their table.
#[derive(Clone, Copy)]
pub(crate) struct Sections {
    pub(crate) holds: usize,
    pub(crate) records: usize,
    pub(crate) catalogue: usize,
}

impl Sections {
    #[inline(always)]
    pub(crate) fn holds(self) -> Range<usize> {
        0..self.holds
    }

    #[inline(always)]
    pub(crate) fn records(self) -> Range<usize> {
        self.holds..self.holds + self.records
    }

    #[inline(always)]
    pub(crate) fn catalogue(self) -> Range<usize> {
        self.records().end..self.records().end + self.catalogue
    }

    #[inline(always)]
    fn of(self, table: TableId) -> Range<usize> {
        match table {
            TableId::CATALOGUE => self.catalogue(),
            TableId::HOLDS => self.holds(),
            _ => self.records(),
        }
    }
}

/// What to create if a key is missing.
#[derive(Clone, Copy)]
pub(crate) struct Blueprint<'a> {
    pub(crate) words: usize,
    /// The value's first words. The rest are 0.
    pub(crate) initial: &'a [u64],
    pub(crate) limit: u32,
    pub(crate) priority: Priority,
}

/// The records that a walk has yet to visit, each with its head.
pub(crate) type Frontier = Vec<(u32, Ref)>;

impl<'a> Memory<'a> {
    #[inline(always)]
    pub(crate) fn record(&self, at: Ref) -> Option<Record<'a>> {
        Record::parse(at, self.heap.get(at.granule() * GRANULE_WORDS..)?)
    }

    /// No chain of a sound zone is longer, so stopping here ends a cycle in a damaged one.
    #[inline(always)]
    fn most_records(&self) -> usize {
        self.heap.len() / GRANULE_WORDS
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, at: Ref) {
        if let Some(word) = self.heap.get(at.granule() * GRANULE_WORDS) {
            prefetch(word);
        }
    }

    #[inline(always)]
    pub(crate) fn head_index(&self, table: TableId, hash: KeyHash) -> usize {
        let section = self.sections.of(table);
        let width = (section.end - section.start) as u128;
        section.start + ((u128::from(hash.0) * width) >> 64) as usize
    }

    /// The head of the chain that `key` belongs in. This needs no pin.
    #[inline(always)]
    pub(crate) fn head<K: Key + ?Sized>(&self, table: TableId, key: &K) -> Option<&'a AtomicU32> {
        self.heads.get(self.head_index(table, self.seed.hash(table, key)))
    }

    /// Most searches end at the first record. With the loop out of line, they do not pay for
    /// setting it up.
    #[inline(always)]
    fn search<K: Key + ?Sized>(&self, first: Ref, table: TableId, key: &K) -> Option<Record<'a>> {
        let mut record = self.record(first)?;
        if !(record.table() == table && key.matches(record.key)) {
            record = self.record(self.search_on(record.next(), table, key))?;
        }
        // A key is created anew only once it is dead, so any older match is dead too.
        (!record.state().is_dead()).then_some(record)
    }

    #[inline(never)]
    fn search_on<K: Key + ?Sized>(&self, from: Ref, table: TableId, key: &K) -> Ref {
        let found = self.chain(from).find(|record| record.table() == table && key.matches(record.key));
        found.map_or(Ref::NULL, |record| record.at)
    }

    /// Finds a live record, for reading.
    #[inline(always)]
    pub(crate) fn find<K: Key + ?Sized>(&self, table: TableId, key: &K) -> Option<Record<'a>> {
        self.find_under(self.head(table, key)?, table, key)
    }

    /// Like [`Memory::find`], given the key's [`head`](Memory::head).
    #[inline(always)]
    pub(crate) fn find_under<K: Key + ?Sized>(
        &self,
        head: &AtomicU32,
        table: TableId,
        key: &K,
    ) -> Option<Record<'a>> {
        // Acquire pairs with the Release of whichever compare-and-swap last changed the head.
        self.search(Ref(head.load(Acquire)), table, key)
    }

    /// Claims the right to write to `record`. `None` if it is dead.
    #[inline(always)]
    pub(crate) fn touch(&self, record: Record<'a>) -> Option<Record<'a>> {
        match record.touch() {
            Touch::Again => {}
            Touch::Woke => {
                pause("write.woken");
                self.mark_if_tracked(record.table(), record.at);
            }
            Touch::Dead => return None,
        }
        pause("write.touched");
        Some(record)
    }

    /// Finds a record for writing, or creates it. Says whether this call created it.
    pub(crate) fn upsert<K: Key + ?Sized>(
        &self,
        table: TableId,
        key: &K,
        blueprint: Blueprint<'_>,
    ) -> Result<(Record<'a>, bool), InsertError> {
        let head = self.head(table, key).ok_or(InsertError::Full)?;
        let existing = |first| self.touch(self.search(first, table, key)?);
        // Acquire, here and below, pairs with the Release of whoever last changed the head.
        let mut first = Ref(head.load(Acquire));
        if let Some(record) = existing(first) {
            return Ok((record, false));
        }
        let draft = match self.draft(table, key, blueprint) {
            Ok(draft) => draft,
            // A rival may have taken the last of the room for this very key.
            Err(refusal) => return Ok((existing(Ref(head.load(Acquire))).ok_or(refusal)?, false)),
        };
        loop {
            draft.set_next(first);
            pause("create.filled");
            // Release publishes the draft. The caller's pin keeps `first` from being reused, so an
            // unchanged head means that no live record has joined the chain since the search.
            match head.compare_exchange(first.0, draft.at.0, AcqRel, Acquire) {
                Ok(_) => break,
                Err(now) => first = Ref(now),
            }
            if let Some(record) = existing(first) {
                pause("create.lost");
                self.give_back(draft.at, draft.len());
                self.uncount(table);
                return Ok((record, false));
            }
        }
        pause("create.published");
        self.mark_if_tracked(table, draft.at);
        Ok((draft, true))
    }

    /// Counts, allocates and fills a record that no one else can see.
    fn draft<K: Key + ?Sized>(
        &self,
        table: TableId,
        key: &K,
        blueprint: Blueprint<'_>,
    ) -> Result<Record<'a>, InsertError> {
        let key_words = key.word_count();
        if key_words.max(blueprint.words) > MAX_WORDS {
            return Err(InsertError::TooLong);
        }
        self.count(table, blueprint.limit)?;
        pause("create.counted");
        let space = self.allocate(HEADER_WORDS + key_words + blueprint.words, blueprint.priority);
        pause("create.allocated");
        let draft = space.and_then(|at| {
            let words = self.heap.get(at.granule() * GRANULE_WORDS..)?;
            Record::format(at, words, table, key_words, blueprint.words)
        });
        let Some(draft) = draft else {
            self.uncount(table);
            return Err(InsertError::Full);
        };
        let mut stored = draft.key.iter();
        key.spell(|word| stored.next().map_or((), |own| own.store(word, Relaxed)));
        for (index, word) in draft.value.iter().enumerate() {
            word.store(blueprint.initial.get(index).copied().unwrap_or(0), Relaxed);
        }
        Ok(draft)
    }

    /// Takes `record` out of the chain at `head`. For the reclaimer alone.
    pub(crate) fn unlink(&self, head: usize, record: Record<'a>) -> Option<()> {
        let head = self.heads.get(head)?;
        let mut first = head.load(Acquire);
        if first == record.at.0 {
            // Release passes on the sight of the next record, to the Acquire in `find` and `walk`.
            match head.compare_exchange(first, record.next().0, AcqRel, Acquire) {
                Ok(_) => return Some(()),
                Err(pushed) => first = pushed,
            }
        }
        let before = self.chain(Ref(first)).find(|before| before.next() == record.at)?;
        before.set_next(record.next());
        Some(())
    }

    /// The records from `first` on, dead ones included.
    pub(crate) fn chain(&self, first: Ref) -> impl Iterator<Item = Record<'a>> {
        std::iter::successors(self.record(first), |record| self.record(record.next()))
            .take(self.most_records())
    }

    /// The records under `heads`, dead ones included, a chain at a time.
    pub(crate) fn records(&self, heads: Range<usize>) -> impl Iterator<Item = Record<'a>> {
        let heads = self.heads.get(heads).unwrap_or_default();
        heads.iter().flat_map(|head| self.chain(Ref(head.load(Acquire))))
    }

    /// Those of them that are alive.
    pub(crate) fn living(&self, heads: Range<usize>) -> impl Iterator<Item = Record<'a>> {
        self.records(heads).filter(|record| !record.state().is_dead())
    }

    /// Visits every record under `heads`, dead ones included, with its head.
    ///
    /// The chains are walked side by side, so that their cache misses overlap. Within a chain,
    /// newer records come first. A key that is created anew has a dead predecessor by then, so no
    /// key is met alive twice.
    #[inline]
    pub(crate) fn walk(
        &self,
        heads: Range<usize>,
        frontier: &mut Frontier,
        mut visit: impl FnMut(usize, Record<'a>),
    ) {
        const LOOKAHEAD: usize = 16;
        const BURST: usize = 24;
        let start = heads.start;
        let heads = self.heads.get(heads).unwrap_or_default();
        frontier.resize(heads.len(), (0, Ref::NULL));
        let mut found = 0;
        for (index, head) in heads.iter().enumerate() {
            // Whether a head is empty cannot be predicted, so this loop does not branch on it.
            let first = Ref(head.load(Acquire));
            frontier[found] = ((start + index) as u32, first);
            found += usize::from(first != Ref::NULL);
        }
        frontier.truncate(found);

        let (mut index, mut fetched) = (0, 0);
        while let Some(&(head, at)) = frontier.get(index) {
            // A prefetch holds up what follows it until its page is found. In a burst, those waits overlap.
            if fetched <= index + LOOKAHEAD {
                let end = frontier.len().min(fetched + BURST);
                frontier[fetched..end].iter().for_each(|&(_, ahead)| self.prefetch(ahead));
                fetched = end;
            }
            index += 1;
            let Some(record) = self.record(at) else { continue };
            let next = record.next();
            if next != Ref::NULL && frontier.len() < self.most_records() {
                frontier.push((head, next));
            }
            visit(head as usize, record);
        }
    }
}
