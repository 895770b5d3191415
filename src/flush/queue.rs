//! One queue of the [journal](super::journal): the changes of one metric that wait for the store.
//!
//! A queue is an endless stream of 64-bit words. The stream is kept in pages, each of which is a record of
//! the zone. One more record, the queue's header, holds the positions:
//!
//! ```text
//!      acknowledged  |  being sent  |  waiting  |
//!                   head        sending_to     tail
//!
//! one change:  | length in bytes (4) | the change, in postcard's format | zeros to the end of a word |
//! ```
//!
//! This file reads and writes the stream. The journal decides when a change counts as appended, and numbers
//! the *batches*, which are the runs of changes that go to the store together.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use shmeter_shm::{Create, InsertError, Table, Zone};
use smallvec::SmallVec;

use super::change::Change;
use crate::format::journal::{PAGE_NUMBER_BYTES, PAGE_WORDS, QueueWord};
use crate::format::store_schema::Fingerprint;

/// The size of the length that precedes each change.
const LENGTH_BYTES: usize = 4;
const WORD_BYTES: usize = 8;

/// Names one of the journal's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum QueueId {
    /// The queue in which the first release kept the changes of all metrics. Nothing is appended to it any more.
    /// Its changes are the oldest, so they are sent before those of any other queue.
    Shared,
    /// The queue of one metric, or with [`Fingerprint::LEDGER`] that of all usage.
    Metric(Fingerprint),
}

impl QueueId {
    pub(crate) const LEDGER: QueueId = QueueId::Metric(Fingerprint::LEDGER);

    /// Returns the only part of the key of the queue's header. The shared queue's key has no part.
    fn header_key(self) -> Option<[u8; 8]> {
        match self {
            QueueId::Shared => None,
            QueueId::Metric(fingerprint) => Some(fingerprint.to_bytes()),
        }
    }

    fn page_key(self, number: u64) -> [SmallVec<[u8; 16]>; 1] {
        let number = number.to_le_bytes();
        let mut key = SmallVec::new();
        match self {
            QueueId::Shared => key.extend_from_slice(&number),
            QueueId::Metric(fingerprint) => {
                key.extend_from_slice(&fingerprint.to_bytes());
                key.extend_from_slice(&number[..PAGE_NUMBER_BYTES]);
            }
        }
        [key]
    }
}

/// A position in a queue's stream, counted in words from its beginning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Offset(pub(super) u64);

impl Offset {
    fn page_number(self) -> u64 {
        self.0 / PAGE_WORDS as u64
    }

    fn index_in_page(self) -> usize {
        (self.0 % PAGE_WORDS as u64) as usize
    }

    fn plus_words(self, words: usize) -> Offset {
        Offset(self.0.wrapping_add(words as u64))
    }

    /// Returns how many bytes lie between `earlier` and this offset, or 0 if `earlier` is not earlier.
    pub(super) fn bytes_since(self, earlier: Offset) -> u64 {
        self.0.saturating_sub(earlier.0).saturating_mul(WORD_BYTES as u64)
    }
}

/// The extent and number of a batch: the changes from a queue's head to `end`.
///
/// Both are recorded in the queue's header before the batch is sent. So any reader that has to send the batch
/// again sends the same changes under the same number, and the store can tell that it is a repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BatchMarker {
    pub(super) end: Offset,
    pub(super) sequence: u64,
}

/// One item that was read from a queue.
pub(super) struct QueueEntry {
    /// `None` if the bytes are damaged.
    pub(super) change: Option<Change>,
    /// The offset just after the item.
    pub(super) end: Offset,
}

/// A view of one queue. A queue whose header does not exist reads as empty.
#[derive(Clone, Copy)]
pub(super) struct Queue<'a> {
    pub(super) id: QueueId,
    /// The table that has this queue's header.
    pub(super) headers: &'a Table,
    pub(super) pages: &'a Table,
}

impl Queue<'_> {
    /// Returns how much of the zone one page takes.
    pub(super) fn page_size() -> u64 {
        Zone::record_size(&QueueId::LEDGER.page_key(0), PAGE_WORDS)
    }

    fn with_word<R: Default>(self, word: QueueWord, access: impl FnOnce(&AtomicU64) -> R) -> R {
        let key = self.id.header_key();
        let result = self.headers.read(key.as_slice(), |header| header.get(word as usize).map(access));
        result.flatten().unwrap_or_default()
    }

    pub(super) fn load(self, word: QueueWord) -> u64 {
        self.with_word(word, |word| word.load(Acquire))
    }

    pub(super) fn store(self, word: QueueWord, value: u64) {
        self.with_word(word, |word| word.store(value, Release));
    }

    /// Returns the start of the oldest change that the store has not acknowledged.
    pub(super) fn head(self) -> Offset {
        Offset(self.load(QueueWord::Head))
    }

    /// Returns the end of the newest change.
    pub(super) fn tail(self) -> Offset {
        Offset(self.load(QueueWord::Tail))
    }

    /// Returns the size of the changes that the store has not acknowledged.
    pub(super) fn backlog_bytes(self) -> u64 {
        let head = self.head();
        self.tail().bytes_since(head)
    }

    pub(super) fn is_empty(self) -> bool {
        self.backlog_bytes() == 0
    }

    /// Returns about how many pages the queue has.
    pub(super) fn page_count(self) -> u64 {
        let head_page = self.head().page_number();
        self.tail().page_number().saturating_sub(head_page) + 1
    }

    /// Returns the batch that some reader has begun to send and has not seen acknowledged, if there is one.
    pub(super) fn open_batch(self) -> Option<BatchMarker> {
        let end = Offset(self.load(QueueWord::SendingTo)).min(self.tail());
        if end <= self.head() {
            return None;
        }
        Some(BatchMarker { end, sequence: self.load(QueueWord::Sequence) })
    }

    /// Writes a change that has been through [`encode`] to the stream from `start` on, and returns where it
    /// ends. A page that does not exist is created in the first of the two `ways_to_create` that succeeds.
    pub(super) fn write(
        self,
        start: Offset,
        encoded: &[u8],
        ways_to_create: [Create<'_>; 2],
    ) -> Result<Offset, InsertError> {
        let (mut words, _) = encoded.as_chunks::<WORD_BYTES>();
        let mut position = start;
        while !words.is_empty() {
            let room = PAGE_WORDS - position.index_in_page();
            let (in_this_page, remaining) = words.split_at(words.len().min(room));
            let write_page = |create| {
                self.pages.upsert(&self.id.page_key(position.page_number()), create, |page, _| {
                    for (word, bytes) in page.iter().skip(position.index_in_page()).zip(in_this_page) {
                        word.store(u64::from_le_bytes(*bytes), Release);
                    }
                })
            };
            if write_page(ways_to_create[0]).is_err() {
                write_page(ways_to_create[1])?;
            }
            position = position.plus_words(in_this_page.len());
            words = remaining;
        }
        Ok(position)
    }

    /// Reads the changes from the head to `end`, oldest first.
    ///
    /// If a change's length is damaged, the next change cannot be found. One damaged entry then stands
    /// for everything up to `end`.
    pub(super) fn entries(self, end: Offset) -> impl Iterator<Item = QueueEntry> {
        let mut position = self.head();
        let mut bytes = Vec::new();
        std::iter::from_fn(move || {
            if position >= end {
                return None;
            }
            let entry =
                self.read_entry(position, end, &mut bytes).unwrap_or(QueueEntry { change: None, end });
            position = entry.end;
            Some(entry)
        })
    }

    /// Reads the entry at `start`. Returns `None` if a page is missing, or the length reaches past `limit`.
    fn read_entry(self, start: Offset, limit: Offset, bytes: &mut Vec<u8>) -> Option<QueueEntry> {
        self.read_words(start, 1, bytes)?;
        let change_bytes = u32::from_le_bytes(*bytes.first_chunk()?);
        let padded_bytes =
            (LENGTH_BYTES as u64 + u64::from(change_bytes)).next_multiple_of(WORD_BYTES as u64);
        if padded_bytes > limit.bytes_since(start) {
            return None;
        }
        let word_count = padded_bytes as usize / WORD_BYTES;
        self.read_words(start, word_count, bytes)?;
        // A change that does not decode is returned as damaged. Its length is still known, so the next change
        // can be read.
        let change = postcard::from_bytes(&bytes[LENGTH_BYTES..]).ok();
        Some(QueueEntry { change, end: start.plus_words(word_count) })
    }

    /// Replaces `bytes` with `word_count` words of the stream. Returns `None` if a page is missing.
    fn read_words(self, start: Offset, word_count: usize, bytes: &mut Vec<u8>) -> Option<()> {
        bytes.clear();
        while bytes.len() < word_count * WORD_BYTES {
            let words_read = bytes.len() / WORD_BYTES;
            let position = start.plus_words(words_read);
            self.pages.read(&self.id.page_key(position.page_number()), |page| {
                let rest_of_page = page.iter().take(PAGE_WORDS).skip(position.index_in_page());
                for word in rest_of_page.take(word_count - words_read) {
                    bytes.extend(word.load(Relaxed).to_le_bytes());
                }
            })?;
        }
        Some(())
    }

    /// Deletes the pages that lie wholly before the head.
    ///
    /// The oldest is deleted first. So the pages that a killed reader leaves form one run that ends at
    /// the head, where the next call finds them.
    pub(super) fn free_sent_pages(self) {
        let head_page = self.head().page_number();
        let mut oldest_page = head_page;
        while oldest_page > 0 && self.has_page(oldest_page - 1) {
            oldest_page -= 1;
        }
        for page in oldest_page..head_page {
            self.pages.delete(&self.id.page_key(page));
        }
    }

    /// Deletes the pages that an empty queue still has: the one that holds its tail, and any later ones that
    /// a failed append has left. Only the thread that appends may call this.
    ///
    /// The newest is deleted first, so that the next call finds those that a killed reader leaves.
    pub(super) fn free_pages_if_empty(self) {
        if !self.is_empty() {
            return;
        }
        let tail_page = self.tail().page_number();
        let mut end_page = tail_page;
        while self.has_page(end_page) {
            end_page += 1;
        }
        for page in (tail_page..end_page).rev() {
            self.pages.delete(&self.id.page_key(page));
        }
    }

    pub(super) fn has_page(self, number: u64) -> bool {
        self.pages.read(&self.id.page_key(number), |_| ()).is_some()
    }
}

/// Replaces the contents of `buffer` with `change` as it is stored: its length, its bytes and padding.
pub(super) fn encode(change: &Change, buffer: &mut Vec<u8>) -> Result<(), InsertError> {
    buffer.clear();
    buffer.extend([0; LENGTH_BYTES]);
    postcard::to_io(change, &mut *buffer).map_err(|_| InsertError::TooLong)?;
    let length = (buffer.len() - LENGTH_BYTES) as u32;
    buffer[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
    buffer.resize(buffer.len().next_multiple_of(WORD_BYTES), 0);
    Ok(())
}
