//! The journal: a queue of changes that wait for the store. It is in the zone, so it outlives any reader.
//!
//! The journal is one endless stream of 64-bit words. The stream is kept in pages, each of which is a
//! record of the zone, keyed by its page number. One more record, the header, holds the positions:
//!
//! ```text
//!      acknowledged  |  being sent  |  waiting  |
//!                   head        sending_to     tail
//!
//! one change:  | length in bytes (4) | the change, in postcard's format | zeros to the end of a word |
//! ```
//!
//! Only the *active reader*, the one process that flushes the zone, changes the queue. One of its threads
//! moves the tail, in *checkpoints* that append the change of each series. Another moves the head, as it
//! sends the changes to the store.
//!
//! # Appending exactly once
//!
//! Appending a change must do two things together: move the tail, and update the series' *flushed words*, the
//! last 64-bit words of its record, which note how much of the series' value has already been appended. For
//! example, a counter at 9 whose flushed word is 4 appends a change of 5, and its flushed word becomes 9. A
//! reader that was killed between moving the tail and updating those words would lose the change or count it
//! twice. So an append has three steps, like a redo log:
//!
//! 1. The change is written beyond the tail, where nothing reads it. The new tail and the series' new flushed
//!    words are saved in the *redo area*, a part of the header.
//! 2. [`COMMIT_BIT`] is set in the series' last word. From here on the change counts as appended.
//! 3. The flushed words and the tail are copied from the redo area. Storing the last word clears the bit.
//!
//! If the reader is killed, the next reader that finds a series with the bit set repeats step 3. Every atomic
//! write in these steps is `Release`, which keeps the writes in this order. The calls to `crash::point` name
//! the steps at which tests can kill the process. The names of the points in an append start with `cut.`.
//!
//! # Requests for an immediate flush
//!
//! The header also has three counters, by which any process can ask the active reader to flush at once
//! and learn the outcome. See [`Journal::request_flush`].

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use shmeter_shm::{Create, InsertError, Priority, Table, TableOptions, Zone};

use super::change::Change;
use crate::format::journal::{HeaderWord, PAGE_WORDS};
use crate::format::table_kind::TableKind;
use crate::store::Millis;
use crate::util::crash;

/// Set in a series' last word while an append is committed but not yet applied. That word is always a
/// count, so it can spare its top bit.
pub(super) const COMMIT_BIT: u64 = 1 << 63;

/// The header is the only record of its table, and has the empty key.
const HEADER_KEY: &[&[u8]] = &[];
/// The size of the length that precedes each change.
const LENGTH_BYTES: usize = 4;
const WORD_BYTES: usize = 8;

/// A position in the journal's stream, counted in words from its beginning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Offset(u64);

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

    /// Returns the offset as a plain number of words.
    pub(crate) fn words(self) -> u64 {
        self.0
    }
}

/// The extent and number of a batch: the changes from the head to `end`.
///
/// Both are recorded in the header before the batch is sent. So any reader that has to send the batch
/// again sends the same changes under the same number, and the store can tell that it is a repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BatchMarker {
    pub(super) end: Offset,
    pub(super) sequence: u64,
}

/// One item that was read from the journal.
pub(super) struct JournalEntry {
    /// `None` if the bytes are damaged.
    pub(super) change: Option<Change>,
    /// The offset just after the item.
    pub(super) end: Offset,
}

/// The number of a request for an immediate flush. Later requests have higher numbers.
#[derive(Clone, Copy)]
pub(crate) struct FlushRequest(u64);

/// What has become of a [`FlushRequest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequestStatus {
    Pending,
    /// Everything that was written before the request is in the store.
    Served,
    /// The store failed after the active reader had seen the request.
    Failed,
}

/// A handle on a zone's journal. All state is in the zone, so every process sees the same journal.
#[derive(Clone, Debug)]
pub(crate) struct Journal {
    header: Table,
    pages: Table,
    /// How a page is usually created.
    create_page: Create<'static>,
    /// How a page is created if that fails: from the zone's reserve for essential records, which is space
    /// that ordinary series may not use. Series cannot expire until they are flushed, and a flush needs
    /// pages. So if pages could not use that reserve, no series in a full zone could be flushed or expire,
    /// and the zone would stay full.
    create_page_in_reserve: Create<'static>,
    capacity_bytes: u64,
}

impl Journal {
    /// Opens the zone's journal, and creates it if the zone has none.
    pub(super) fn open(zone: &Zone) -> Result<Journal, InsertError> {
        let declare = |kind: TableKind| zone.table(kind.table_name(), kind.words(), TableOptions::default());
        let header = declare(TableKind::Journal)?;
        let pages = declare(TableKind::JournalPages)?;
        header.upsert(HEADER_KEY, Create::default().priority(Priority::Essential), |_, _| ())?;

        let page_bytes = Zone::record_size(&page_key(0), PAGE_WORDS);
        let create_up_to =
            |bytes: u64, priority| Create::default().limit((bytes / page_bytes) as u32).priority(priority);
        // The journal may take a quarter of the space for ordinary records. It may use the essential reserve
        // only while it is smaller than half of that reserve, which leaves room for the built-in metrics.
        let capacity_bytes = zone.room_for(Priority::Normal) / 4;
        let reserve_bytes = zone.room_for(Priority::Essential) / 2;
        Ok(Journal {
            header,
            pages,
            create_page: create_up_to(capacity_bytes, Priority::Normal),
            create_page_in_reserve: create_up_to(reserve_bytes, Priority::Essential),
            capacity_bytes,
        })
    }

    /// Runs `access` on one word of the header. Returns the default if the header is missing or damaged.
    fn with_word<R: Default>(&self, word: HeaderWord, access: impl FnOnce(&AtomicU64) -> R) -> R {
        let result = self.header.read(HEADER_KEY, |header| header.get(word as usize).map(access));
        result.flatten().unwrap_or_default()
    }

    fn load(&self, word: HeaderWord) -> u64 {
        self.with_word(word, |word| word.load(Acquire))
    }

    fn store(&self, word: HeaderWord, value: u64) {
        self.with_word(word, |word| word.store(value, Release));
    }

    /// Returns the start of the oldest change that the store has not acknowledged.
    pub(crate) fn head(&self) -> Offset {
        Offset(self.load(HeaderWord::Head))
    }

    /// Returns the end of the newest change.
    pub(super) fn tail(&self) -> Offset {
        Offset(self.load(HeaderWord::Tail))
    }

    /// Returns the size of the changes that the store has not acknowledged.
    pub(crate) fn backlog_bytes(&self) -> u64 {
        let head = self.head();
        self.tail().bytes_since(head)
    }

    /// Returns how much of the zone the journal may take.
    pub(crate) fn capacity_bytes(&self) -> u64 {
        self.capacity_bytes
    }

    /// Returns the time of the latest checkpoint by any reader. This is `None` in a new zone, and after a
    /// shutdown that flushed every change.
    pub(super) fn checkpoint_time(&self) -> Option<Millis> {
        match self.load(HeaderWord::CheckpointTime) {
            0 => None,
            time => Some(Millis(time as i64)),
        }
    }

    pub(super) fn set_checkpoint_time(&self, time: Millis) {
        self.store(HeaderWord::CheckpointTime, time.0 as u64);
    }

    /// Forgets the time of the latest checkpoint, at a shutdown. A checkpoint dates its changes to the period
    /// since the previous one. Without this, the first changes after a restart could go in the window of the
    /// shutdown, however long ago that was.
    pub(crate) fn clear_checkpoint_time(&self) {
        self.store(HeaderWord::CheckpointTime, 0);
    }

    /// Asks the active reader to flush at once. [`Journal::request_status`] gives the outcome.
    pub(crate) fn request_flush(&self) -> FlushRequest {
        let earlier = self.with_word(HeaderWord::FlushesRequested, |count| count.fetch_add(1, AcqRel));
        FlushRequest(earlier.wrapping_add(1))
    }

    /// Returns how many requests for an immediate flush have been made, by all processes.
    pub(super) fn request_count(&self) -> u64 {
        self.load(HeaderWord::FlushesRequested)
    }

    /// Reports that the first `count` requests have been served.
    pub(super) fn set_requests_served(&self, count: u64) {
        self.store(HeaderWord::FlushesServed, count);
    }

    /// Reports that those of the first `count` requests which have not been served have failed.
    pub(super) fn set_requests_failed(&self, count: u64) {
        self.store(HeaderWord::FlushesFailed, count);
    }

    pub(crate) fn request_status(&self, request: FlushRequest) -> RequestStatus {
        if self.load(HeaderWord::FlushesServed) >= request.0 {
            RequestStatus::Served
        } else if self.load(HeaderWord::FlushesFailed) >= request.0 {
            RequestStatus::Failed
        } else {
            RequestStatus::Pending
        }
    }

    /// Appends `change`, and makes `flushed` the last words of `series`. Either both happen or neither,
    /// even if this process is killed. Fails if the journal is full.
    ///
    /// `flushed` is empty for a change that leaves no trace in its series, such as a gauge's current value.
    /// `buffer` is scratch space, which the caller keeps to save an allocation for each change.
    pub(super) fn append(
        &self,
        change: &Change,
        series: &[AtomicU64],
        flushed: &[u64],
        buffer: &mut Vec<u8>,
    ) -> Result<(), InsertError> {
        encode(change, buffer)?;
        let (encoded_words, _) = buffer.as_chunks();
        let appended = self.header.read(HEADER_KEY, |header| {
            let tail = Offset(header[HeaderWord::Tail as usize].load(Acquire));
            let new_tail = self.write_words(tail, encoded_words)?;
            save_redo(header, new_tail, flushed);
            crash::point("cut.written");
            if !flushed.is_empty() {
                commit(series);
            }
            apply_redo(header, series);
            Ok(())
        });
        appended.unwrap_or(Err(InsertError::Full))
    }

    /// Finishes an append from `series` that a killed reader had committed, if there is one.
    ///
    /// `series` must have flushed words. In any other record the top bit of the last word is data.
    pub(super) fn recover(&self, series: &[AtomicU64]) {
        let is_committed = series.last().is_some_and(|last| last.load(Acquire) & COMMIT_BIT != 0);
        if is_committed {
            self.header.read(HEADER_KEY, |header| apply_redo(header, series));
        }
    }

    /// Writes `words` to the stream from `start` on, creating pages as needed. Returns where they end.
    fn write_words(&self, start: Offset, mut words: &[[u8; WORD_BYTES]]) -> Result<Offset, InsertError> {
        let mut position = start;
        while !words.is_empty() {
            let room = PAGE_WORDS - position.index_in_page();
            let (in_this_page, remaining) = words.split_at(words.len().min(room));
            let write_page = |create| {
                self.pages.upsert(&page_key(position.page_number()), create, |page, _| {
                    for (word, bytes) in page.iter().skip(position.index_in_page()).zip(in_this_page) {
                        word.store(u64::from_le_bytes(*bytes), Release);
                    }
                })
            };
            if write_page(self.create_page).is_err() {
                write_page(self.create_page_in_reserve)?;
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
    pub(super) fn entries(&self, end: Offset) -> impl Iterator<Item = JournalEntry> {
        let mut position = self.head();
        let mut bytes = Vec::new();
        std::iter::from_fn(move || {
            if position >= end {
                return None;
            }
            let entry =
                self.read_entry(position, end, &mut bytes).unwrap_or(JournalEntry { change: None, end });
            position = entry.end;
            Some(entry)
        })
    }

    /// Reads the entry at `start`. Returns `None` if a page is missing, or the length reaches past `limit`.
    fn read_entry(&self, start: Offset, limit: Offset, bytes: &mut Vec<u8>) -> Option<JournalEntry> {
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
        Some(JournalEntry { change, end: start.plus_words(word_count) })
    }

    /// Replaces `bytes` with `word_count` words of the stream. Returns `None` if a page is missing.
    fn read_words(&self, start: Offset, word_count: usize, bytes: &mut Vec<u8>) -> Option<()> {
        bytes.clear();
        while bytes.len() < word_count * WORD_BYTES {
            let words_read = bytes.len() / WORD_BYTES;
            let position = start.plus_words(words_read);
            self.pages.read(&page_key(position.page_number()), |page| {
                let rest_of_page = page.iter().take(PAGE_WORDS).skip(position.index_in_page());
                for word in rest_of_page.take(word_count - words_read) {
                    bytes.extend(word.load(Relaxed).to_le_bytes());
                }
            })?;
        }
        Some(())
    }

    /// Returns the batch that some reader has begun to send and has not seen acknowledged, if there is one.
    pub(super) fn open_batch(&self) -> Option<BatchMarker> {
        let end = Offset(self.load(HeaderWord::SendingTo)).min(self.tail());
        if end <= self.head() {
            return None;
        }
        Some(BatchMarker { end, sequence: self.load(HeaderWord::Sequence) })
    }

    /// Opens a batch of the changes up to `end`. Its number is above the previous batch's, and is at least
    /// `min_sequence`. The flush takes that minimum from the clock, so that a zone that was restored from an
    /// old copy does not reuse numbers, which would make the store ignore new batches as repeats.
    pub(super) fn begin_batch(&self, end: Offset, min_sequence: u64) -> BatchMarker {
        let sequence = self.load(HeaderWord::Sequence).saturating_add(1).max(min_sequence);
        // The number is stored first, so that an open batch never has the number of its predecessor.
        self.store(HeaderWord::Sequence, sequence);
        crash::point("send.numbered");
        self.store(HeaderWord::SendingTo, end.0);
        BatchMarker { end, sequence }
    }

    /// Removes a batch that the store has acknowledged.
    pub(super) fn end_batch(&self, batch: BatchMarker) {
        self.store(HeaderWord::Head, batch.end.0);
        crash::point("send.acknowledged");
        self.free_sent_pages();
    }

    /// Deletes the pages that lie wholly before the head.
    ///
    /// The oldest is deleted first. So the pages that a killed reader leaves form one run that ends at
    /// the head, where the next call finds them.
    pub(super) fn free_sent_pages(&self) {
        let head_page = self.head().page_number();
        let mut oldest_page = head_page;
        while oldest_page > 0 && self.has_page(oldest_page - 1) {
            oldest_page -= 1;
        }
        for page in oldest_page..head_page {
            self.pages.delete(&page_key(page));
        }
    }

    fn has_page(&self, number: u64) -> bool {
        self.pages.read(&page_key(number), |_| ()).is_some()
    }
}

fn page_key(number: u64) -> [[u8; 8]; 1] {
    [number.to_le_bytes()]
}

/// Replaces the contents of `buffer` with `change` as it is stored: its length, its bytes and padding.
fn encode(change: &Change, buffer: &mut Vec<u8>) -> Result<(), InsertError> {
    buffer.clear();
    buffer.extend([0; LENGTH_BYTES]);
    postcard::to_io(change, &mut *buffer).map_err(|_| InsertError::TooLong)?;
    let length = (buffer.len() - LENGTH_BYTES) as u32;
    buffer[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
    buffer.resize(buffer.len().next_multiple_of(WORD_BYTES), 0);
    Ok(())
}

/// Completes step 1 of an append: saves in the header all that step 3 needs.
fn save_redo(header: &[AtomicU64], new_tail: Offset, flushed: &[u64]) {
    header[HeaderWord::RedoTail as usize].store(new_tail.0, Release);
    header[HeaderWord::RedoLength as usize].store(flushed.len() as u64, Release);
    for (saved, &value) in header[HeaderWord::Redo as usize..].iter().zip(flushed) {
        saved.store(value, Release);
    }
}

/// Step 2 of an append. Only the flush writes a series' last word, so a load and a store are enough.
fn commit(series: &[AtomicU64]) {
    if let Some(last) = series.last() {
        last.store(last.load(Relaxed) | COMMIT_BIT, Release);
        crash::point("cut.committed");
    }
}

/// Step 3 of an append. If it is interrupted at any point, it can safely be run again from the start.
fn apply_redo(header: &[AtomicU64], series: &[AtomicU64]) {
    let flushed_count = header[HeaderWord::RedoLength as usize].load(Relaxed) as usize;
    let flushed = &series[series.len().saturating_sub(flushed_count)..];
    let mut words_and_saved = flushed.iter().zip(&header[HeaderWord::Redo as usize..]);
    // The last word holds the commit bit, so it must be stored after everything else.
    let last = words_and_saved.next_back();

    for (word, saved) in words_and_saved {
        word.store(saved.load(Relaxed), Release);
    }
    crash::point("cut.half_advanced");
    let new_tail = header[HeaderWord::RedoTail as usize].load(Relaxed);
    header[HeaderWord::Tail as usize].store(new_tail, Release);
    crash::point("cut.published");
    if let Some((word, saved)) = last {
        word.store(saved.load(Relaxed) & !COMMIT_BIT, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flush::change::Delta;
    use crate::format::store_schema::Fingerprint;

    fn new_journal() -> (Journal, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let zone = Zone::open(folder.path().join("zone"), 1 << 20).unwrap();
        (Journal::open(&zone).unwrap(), folder)
    }

    fn change(key: &str) -> Change {
        Change { metric: Fingerprint::LEDGER, at: Millis(1), key: key.into(), delta: Delta::Level(1.0) }
    }

    fn append(journal: &Journal, key: &str) {
        // The empty slices are the series' words and its new flushed words: this change updates no series.
        journal.append(&change(key), &[], &[], &mut Vec::new()).unwrap();
    }

    fn waiting_changes(journal: &Journal) -> Vec<Option<Change>> {
        journal.entries(journal.tail()).map(|entry| entry.change).collect()
    }

    fn values(series: &[AtomicU64]) -> Vec<u64> {
        series.iter().map(|word| word.load(Relaxed)).collect()
    }

    /// Runs step 1 of an append, as a reader that is then killed would.
    fn begin_append(journal: &Journal, key: &str, flushed: &[u64]) {
        let mut buffer = Vec::new();
        encode(&change(key), &mut buffer).unwrap();
        let new_tail = journal.write_words(journal.tail(), buffer.as_chunks().0).unwrap();
        journal.header.read(HEADER_KEY, |header| save_redo(header, new_tail, flushed)).unwrap();
    }

    #[test]
    fn changes_come_back_in_order_even_if_they_span_pages() {
        let (journal, _folder) = new_journal();
        let long_key = "x".repeat(3 * PAGE_WORDS * WORD_BYTES);
        let keys = ["first", &long_key, "last"];
        for key in keys {
            append(&journal, key);
        }
        assert_eq!(waiting_changes(&journal), keys.map(|key| Some(change(key))));
    }

    #[test]
    fn a_full_journal_refuses_a_change_and_leaves_its_series_alone() {
        let (journal, _folder) = new_journal();
        // The series has one word for its value, and one flushed word.
        let series = [9, 0].map(AtomicU64::new);
        let mut appended = 0;
        while journal.append(&change("key"), &series, &[appended + 1], &mut Vec::new()).is_ok() {
            appended += 1;
        }
        assert!(appended > 0);
        assert_eq!(values(&series), [9, appended]);
        assert_eq!(waiting_changes(&journal).len() as u64, appended);
    }

    #[test]
    fn recovery_finishes_a_committed_append() {
        let (journal, _folder) = new_journal();
        let series = [9, 0, 0].map(AtomicU64::new);
        begin_append(&journal, "key", &[4, 5]);
        commit(&series);
        assert_eq!(waiting_changes(&journal), []);

        journal.recover(&series);
        assert_eq!(values(&series), [9, 4, 5]);
        assert_eq!(waiting_changes(&journal), [Some(change("key"))]);
    }

    #[test]
    fn recovery_ignores_an_append_that_was_not_committed() {
        let (journal, _folder) = new_journal();
        let series = [9, 0, 0].map(AtomicU64::new);
        begin_append(&journal, "key", &[4, 5]);

        journal.recover(&series);
        assert_eq!(values(&series), [9, 0, 0]);
        assert_eq!(waiting_changes(&journal), []);
    }

    #[test]
    fn a_damaged_length_loses_only_what_follows_it() {
        let (journal, _folder) = new_journal();
        append(&journal, "first");
        let second = journal.tail();
        append(&journal, "second");
        append(&journal, "third");
        journal.write_words(second, &[[0xff; WORD_BYTES]]).unwrap();
        assert_eq!(waiting_changes(&journal), [Some(change("first")), None]);
    }

    #[test]
    fn a_batch_stays_open_until_it_is_acknowledged_and_then_frees_its_pages() {
        let (journal, _folder) = new_journal();
        append(&journal, &"x".repeat(2 * PAGE_WORDS * WORD_BYTES));
        // The minimum of 100 becomes this batch's number, so the next batch gets 101.
        let batch = journal.begin_batch(journal.tail(), 100);
        append(&journal, "later");
        assert_eq!(journal.open_batch(), Some(batch));

        journal.end_batch(batch);
        assert_eq!(journal.open_batch(), None);
        assert_eq!([0, 1, 2].map(|page| journal.has_page(page)), [false, false, true]);
        assert_eq!(waiting_changes(&journal), [Some(change("later"))]);
        assert_eq!(journal.begin_batch(journal.tail(), 0).sequence, 101);
    }

    #[test]
    fn an_answer_covers_only_the_requests_that_were_seen() {
        let (journal, _folder) = new_journal();
        let requests = [(); 3].map(|()| journal.request_flush());
        journal.set_requests_served(1);
        journal.set_requests_failed(2);
        assert_eq!(
            requests.map(|request| journal.request_status(request)),
            [RequestStatus::Served, RequestStatus::Failed, RequestStatus::Pending]
        );
    }
}
