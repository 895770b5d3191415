//! Visiting the records of one chain, or of a range of chains.
//!
//! A chain is the linked list of records in one hash bucket. Its *head* is the bucket's entry in the hash
//! table, which has the location of the first record. Scrapes, the reclaimer and the integrity checks all
//! find records by walking these chains, so there is no second list of records that could disagree with the
//! hash table.
//!
//! Other threads may be writing during a walk. To keep records from being freed under it, the caller
//! must be the reclaimer, be the zone's only user, or be *pinned*: it has shown in the zone that it is
//! using records (see `epoch.rs`). A *dead* record has been deleted or has expired, and stays in its
//! chain until the reclaimer unlinks it.
//!
//! Each Acquire load of a head pairs with the compare-and-swap that last changed the head, in
//! `Memory::upsert` or `Memory::unlink`, so that the head's record is seen fully initialized.

use std::ops::Range;

use super::memory::Memory;
use super::record::{GRANULE_WORDS, Record, RecordRef};
use crate::sync::Ordering::Acquire;

/// [`Memory::walk`] prefetches more records once at most this many prefetched records remain to be visited.
const PREFETCH_LOOKAHEAD: usize = 16;
/// How many records [`Memory::walk`] prefetches at a time.
const PREFETCH_BURST: usize = 24;

/// Working space for [`Memory::walk`]. A caller that walks repeatedly reuses it to save allocations.
#[derive(Default)]
pub(crate) struct WalkQueue(Vec<QueuedRecord>);

/// A record that a walk has found a reference to.
#[derive(Clone, Copy)]
struct QueuedRecord {
    /// The index of the head whose chain the record is in.
    head_index: u32,
    location: RecordRef,
}

impl<'a> Memory<'a> {
    /// Returns how many records the heap could hold at most. A record takes at least one *granule*, the
    /// heap's unit of allocation.
    ///
    /// Damage can make a chain circular. Stopping after this many records ends such a cycle, and
    /// never cuts a walk of an undamaged zone short.
    #[inline(always)]
    fn max_records(&self) -> usize {
        self.heap.len() / GRANULE_WORDS
    }

    /// Returns the record at `first` and those after it in its chain, including dead records.
    pub(crate) fn chain(&self, first: RecordRef) -> impl Iterator<Item = Record<'a>> {
        let records = std::iter::successors(self.record(first), |record| self.record(record.next()));
        records.take(self.max_records())
    }

    /// Returns the records of the chains in `head_range`, one chain after another, including dead
    /// records.
    pub(crate) fn records(&self, head_range: Range<usize>) -> impl Iterator<Item = Record<'a>> {
        let heads = self.heads.get(head_range).unwrap_or_default();
        heads.iter().flat_map(|head| self.chain(RecordRef(head.load(Acquire))))
    }

    /// Like [`Memory::records`], but without the dead records.
    pub(crate) fn live_records(&self, head_range: Range<usize>) -> impl Iterator<Item = Record<'a>> {
        self.records(head_range).filter(|record| !record.state().is_dead())
    }

    /// Passes every record of the chains in `head_range` to `visit`, with the index of its head. Dead
    /// records are included.
    ///
    /// This is faster than [`Memory::records`]. It goes breadth first, taking the first record of
    /// every chain, then the second, and so on, so that the cache misses of different chains overlap.
    ///
    /// A walk never sees two live records with the same key. Within a chain newer records come first, and a
    /// key gets a new record only after its older record has become dead. So if the walk has seen the newer
    /// record, the older one is already dead when the walk reaches it.
    #[inline]
    pub(crate) fn walk(
        &self,
        head_range: Range<usize>,
        queue: &mut WalkQueue,
        mut visit: impl FnMut(usize, Record<'a>),
    ) {
        let WalkQueue(queue) = queue;

        // Queue the first record of each chain. The CPU cannot predict which heads are empty, so this loop
        // avoids a branch: it writes every head to the queue, but advances `chain_count` only past a head
        // that is not empty. The entry for an empty head is then overwritten or truncated.
        let first_head_index = head_range.start;
        let heads = self.heads.get(head_range).unwrap_or_default();
        queue.resize(heads.len(), QueuedRecord { head_index: 0, location: RecordRef::NULL });
        let mut chain_count = 0;
        for (offset, head) in heads.iter().enumerate() {
            let location = RecordRef(head.load(Acquire));
            queue[chain_count] = QueuedRecord { head_index: (first_head_index + offset) as u32, location };
            chain_count += usize::from(location != RecordRef::NULL);
        }
        queue.truncate(chain_count);

        // Visit the queued records in order, and add the successor of each to the end of the queue.
        let mut visited = 0;
        let mut prefetched = 0;
        while let Some(&QueuedRecord { head_index, location }) = queue.get(visited) {
            // A prefetch holds up the instructions after it until the CPU has translated its address.
            // When prefetches are issued in a burst, those waits overlap.
            if prefetched <= visited + PREFETCH_LOOKAHEAD {
                let burst_end = queue.len().min(prefetched + PREFETCH_BURST);
                for upcoming in &queue[prefetched..burst_end] {
                    self.prefetch_record(upcoming.location);
                }
                prefetched = burst_end;
            }
            visited += 1;

            let Some(record) = self.record(location) else {
                continue;
            };
            let next = record.next();
            if next != RecordRef::NULL && queue.len() < self.max_records() {
                queue.push(QueuedRecord { head_index, location: next });
            }
            visit(head_index as usize, record);
        }
    }
}
