//! The queue of changes in the zone, which outlives any reader.
//!
//! It is one endless stream of words, kept in pages that are records of the zone, keyed by their number.
//!
//! ```text
//!      acknowledged  |  being sent  |  waiting  |
//!                   head        sending_to     tail
//!
//! a change:  | length in bytes (4) | postcard | zeros to a word |
//! ```
//!
//! A change moves from its series to the journal in three steps:
//!
//! 1. It is written past the tail. The header notes the new tail and the series' new flushed words.
//! 2. [`ADVANCING`] is set in the series' last word. From here on the change counts as made.
//! 3. The flushed words and the tail are stored, and the bit is cleared.
//!
//! A successor that finds a series with the bit set repeats step 3. Every store here is `Release`,
//! which keeps them in this order. Only the cut moves the tail, and only the sender the head.

use std::sync::atomic::{AtomicU64, Ordering::*};

use shmeter_shm::{Create, InsertError, Priority, Table, TableOptions, Zone};

use super::change::Change;
use crate::format::journal::{HeaderWord, PAGE_WORDS};
use crate::format::table_kind::TableKind;
use crate::store::Millis;
use crate::util::crash;

/// In the last word of a series, which is always a count.
pub(crate) const ADVANCING: u64 = 1 << 63;

const NO_KEY: &[&[u8]] = &[];
const LENGTH_BYTES: usize = 4;

/// A place in the stream, in words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Offset(u64);

impl Offset {
    fn page(self) -> (u64, usize) {
        (self.0 / PAGE_WORDS as u64, (self.0 % PAGE_WORDS as u64) as usize)
    }

    pub(crate) fn bytes_since(self, earlier: Offset) -> u64 {
        self.0.saturating_sub(earlier.0).saturating_mul(8)
    }
}

/// The changes from the head to `end`, which are sent under one number however often it takes.
#[derive(Clone, Copy)]
pub(crate) struct Batch {
    pub(crate) end: Offset,
    pub(crate) sequence: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Journal {
    header: Table,
    pages: Table,
    /// The terms of a page, and those of one in a full zone. Series cannot expire until they are
    /// flushed, so without a way into the reserve such a zone would stay full.
    terms: [Create<'static>; 2],
    /// The most that it holds, in bytes.
    pub(crate) capacity: u64,
}

impl Journal {
    pub(crate) fn open(zone: &Zone) -> Result<Journal, InsertError> {
        let table = |role: TableKind| zone.table(role.table_name(), role.words(), TableOptions::default());
        let (header, pages) = (table(TableKind::Journal)?, table(TableKind::JournalPages)?);
        header.upsert(NO_KEY, Create::default().priority(Priority::Essential), |_, _| ())?;
        let page = Zone::record_size(&[0_u64.to_le_bytes()], PAGE_WORDS);
        let terms = |bytes: u64, priority| Create::default().limit((bytes / page) as u32).priority(priority);
        let capacity = zone.room_for(Priority::Normal) / 4;
        let reserve = terms(zone.room_for(Priority::Essential) / 2, Priority::Essential);
        Ok(Journal { header, pages, terms: [terms(capacity, Priority::Normal), reserve], capacity })
    }

    fn word<R: Default>(&self, field: HeaderWord, then: impl FnOnce(&AtomicU64) -> R) -> R {
        self.header.read(NO_KEY, |words| words.get(field as usize).map(then)).flatten().unwrap_or_default()
    }

    pub(crate) fn get(&self, field: HeaderWord) -> u64 {
        self.word(field, |word| word.load(Acquire))
    }

    pub(crate) fn set(&self, field: HeaderWord, value: u64) {
        self.word(field, |word| word.store(value, Release));
    }

    /// Asks the reader that has the turn to flush at once, and gives the number of that request.
    pub(crate) fn ask(&self) -> u64 {
        self.word(HeaderWord::FlushesRequested, |asked| asked.fetch_add(1, AcqRel)).wrapping_add(1)
    }

    pub(crate) fn head(&self) -> Offset {
        Offset(self.get(HeaderWord::Head))
    }

    pub(crate) fn tail(&self) -> Offset {
        Offset(self.get(HeaderWord::Tail))
    }

    /// In bytes.
    pub(crate) fn backlog(&self) -> u64 {
        let head = self.head();
        self.tail().bytes_since(head)
    }

    pub(crate) fn cut_at(&self) -> Option<Millis> {
        Some(Millis(self.get(HeaderWord::CheckpointTime) as i64)).filter(|time| time.0 != 0)
    }

    pub(crate) fn set_cut_at(&self, time: Option<Millis>) {
        self.set(HeaderWord::CheckpointTime, time.unwrap_or_default().0 as u64);
    }

    /// Adds a change, and makes `flushed` the last words of its `series`: both, or neither.
    pub(crate) fn append(
        &self,
        change: &Change,
        series: &[AtomicU64],
        flushed: &[u64],
        buffer: &mut Vec<u8>,
    ) -> Result<(), InsertError> {
        buffer.clear();
        buffer.extend([0; LENGTH_BYTES]);
        postcard::to_io(change, &mut *buffer).map_err(|_| InsertError::TooLong)?;
        let length = (buffer.len() - LENGTH_BYTES) as u32;
        buffer[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
        buffer.resize(buffer.len().next_multiple_of(8), 0);

        let append = |header: &[AtomicU64]| {
            let end =
                self.write(Offset(header[HeaderWord::Tail as usize].load(Acquire)), buffer.as_chunks().0)?;
            header[HeaderWord::RedoTail as usize].store(end.0, Release);
            header[HeaderWord::RedoLength as usize].store(flushed.len() as u64, Release);
            for (redo, &word) in header[HeaderWord::Redo as usize..].iter().zip(flushed) {
                redo.store(word, Release);
            }
            crash::point("cut.written");
            if let Some(last) = series.last().filter(|_| !flushed.is_empty()) {
                last.store(last.load(Relaxed) | ADVANCING, Release);
                crash::point("cut.committed");
            }
            advance(header, series);
            Ok(())
        };
        self.header.read(NO_KEY, append).unwrap_or(Err(InsertError::Full))
    }

    /// Finishes what a killed reader was doing to `series`, if anything. It has flushed words.
    pub(crate) fn recover(&self, series: &[AtomicU64]) {
        if series.last().is_some_and(|last| last.load(Acquire) & ADVANCING != 0) {
            self.header.read(NO_KEY, |header| advance(header, series));
        }
    }

    fn write(&self, mut at: Offset, mut words: &[[u8; 8]]) -> Result<Offset, InsertError> {
        while !words.is_empty() {
            let (page, start) = at.page();
            let (now, later) = words.split_at(words.len().min(PAGE_WORDS - start));
            let write = |terms| {
                self.pages.upsert(&[page.to_le_bytes()], terms, |page, _| {
                    for (word, bytes) in page.iter().skip(start).zip(now) {
                        word.store(u64::from_le_bytes(*bytes), Release);
                    }
                })
            };
            write(self.terms[0]).or_else(|_| write(self.terms[1]))?;
            (at, words) = (Offset(at.0.wrapping_add(now.len() as u64)), later);
        }
        Ok(at)
    }

    /// The changes from the head to `end`, each with the offset after it. One that is damaged is
    /// `None`, and stands for all the rest if its length is.
    pub(crate) fn changes(&self, end: Offset) -> impl Iterator<Item = (Option<Change>, Offset)> {
        let (mut at, mut bytes) = (self.head(), Vec::new());
        std::iter::from_fn(move || {
            let room = Some(end.bytes_since(at)).filter(|&room| room > 0)?;
            let whole = self.read(at, 8, &mut bytes).and_then(|()| {
                let length = LENGTH_BYTES as u64 + u64::from(u32::from_le_bytes(*bytes.first_chunk()?));
                self.read(at, Some(length.next_multiple_of(8)).filter(|&length| length <= room)?, &mut bytes)
            });
            at = whole.map_or(end, |()| Offset(at.0 + bytes.len() as u64 / 8));
            Some((whole.and_then(|()| postcard::from_bytes(&bytes[LENGTH_BYTES..]).ok()), at))
        })
    }

    fn read(&self, from: Offset, length: u64, out: &mut Vec<u8>) -> Option<()> {
        out.clear();
        while (out.len() as u64) < length {
            let (page, start) = Offset(from.0 + out.len() as u64 / 8).page();
            let wanted = (length as usize - out.len()) / 8;
            self.pages.read(&[page.to_le_bytes()], |page| {
                let words = page.iter().take(PAGE_WORDS).skip(start).take(wanted);
                words.for_each(|word| out.extend(word.load(Relaxed).to_le_bytes()));
            })?;
        }
        Some(())
    }

    /// The batch that some reader has begun to send, and has not seen acknowledged.
    pub(crate) fn open_batch(&self) -> Option<Batch> {
        let end = Offset(self.get(HeaderWord::SendingTo)).min(self.tail());
        (end > self.head()).then(|| Batch { end, sequence: self.get(HeaderWord::Sequence) })
    }

    /// A batch's number is at least `floor`, so that it is new even if the zone is an old copy.
    pub(crate) fn begin_batch(&self, end: Offset, floor: u64) -> Batch {
        let sequence = self.get(HeaderWord::Sequence).saturating_add(1).max(floor);
        self.set(HeaderWord::Sequence, sequence);
        crash::point("send.numbered");
        self.set(HeaderWord::SendingTo, end.0);
        Batch { end, sequence }
    }

    /// Frees a batch that the store has acknowledged.
    pub(crate) fn end_batch(&self, batch: Batch) {
        self.set(HeaderWord::Head, batch.end.0);
        crash::point("send.acknowledged");
        self.free_pages();
    }

    /// Oldest first, so that those which a killed reader leaves are just below the head.
    pub(crate) fn free_pages(&self) {
        let (head, _) = self.head().page();
        let exists = |page: &u64| self.pages.read(&[page.to_le_bytes()], |_| ()).is_some();
        let oldest = (0..head).rev().take_while(exists).last().unwrap_or(head);
        for page in oldest..head {
            self.pages.delete(&[page.to_le_bytes()]);
        }
    }
}

/// Step 3.
fn advance(header: &[AtomicU64], series: &[AtomicU64]) {
    let length = header[HeaderWord::RedoLength as usize].load(Relaxed) as usize;
    let flushed = &series[series.len().saturating_sub(length)..];
    let mut words = flushed.iter().zip(&header[HeaderWord::Redo as usize..]);
    let last = words.next_back();
    words.for_each(|(word, redo)| word.store(redo.load(Relaxed), Release));
    crash::point("cut.half_advanced");
    header[HeaderWord::Tail as usize].store(header[HeaderWord::RedoTail as usize].load(Relaxed), Release);
    crash::point("cut.published");
    last.into_iter().for_each(|(word, redo)| word.store(redo.load(Relaxed) & !ADVANCING, Release));
}
