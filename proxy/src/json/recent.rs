//! The last few thousand bytes of a document, from which a key or a value is put together if it has arrived in
//! several pieces.

use std::ops::Range;

use super::value::MAX_TEXT_BYTES;

/// The end of the input that came before the piece which is being parsed.
#[derive(Default)]
pub(super) struct RecentInput {
    /// The length of all the input before the current piece.
    length: u64,
    /// The last bytes of that input. There are at least [`MAX_TEXT_BYTES`], or all that the open document has.
    tail: Vec<u8>,
    /// Where a text is put together.
    joined: Vec<u8>,
}

impl RecentInput {
    /// Returns where the byte at `index` in the current piece is in the whole input.
    pub(super) fn position(&self, index: usize) -> u64 {
        self.length + index as u64
    }

    /// Returns the bytes of `span`, which ends in the current `piece`, or `None` if they are too many.
    pub(super) fn text<'a>(&'a mut self, span: Range<u64>, piece: &'a [u8]) -> Option<&'a [u8]> {
        if span.end - span.start > MAX_TEXT_BYTES as u64 {
            return None;
        }
        let end = (span.end - self.length) as usize;
        if let Some(start) = span.start.checked_sub(self.length) {
            return piece.get(start as usize..end);
        }
        let start_in_tail = self.tail.len().checked_sub((self.length - span.start) as usize)?;
        self.joined.clear();
        self.joined.extend_from_slice(&self.tail[start_in_tail..]);
        self.joined.extend_from_slice(&piece[..end]);
        Some(&self.joined)
    }

    /// Moves past `piece`, within or before which the document has not ended.
    pub(super) fn remember(&mut self, piece: &[u8]) {
        self.length += piece.len() as u64;
        let piece = &piece[piece.len().saturating_sub(MAX_TEXT_BYTES)..];
        // Old bytes are removed only now and then, so that a run of short pieces stays cheap.
        if self.tail.len() + piece.len() > 2 * MAX_TEXT_BYTES {
            let bytes_to_keep = MAX_TEXT_BYTES - piece.len();
            self.tail.drain(..self.tail.len() - bytes_to_keep);
        }
        self.tail.extend_from_slice(piece);
    }

    /// Moves past `length` bytes with which the document has ended.
    pub(super) fn forget(&mut self, length: usize) {
        self.length += length as u64;
        self.tail.clear();
    }
}
