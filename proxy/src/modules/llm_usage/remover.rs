//! Taking events out of a stream on its way to the client.
//!
//! No whole event is ever held back. Only the start of an event may wait for the rest, while it is unknown whether
//! the event is to be removed, and a client can do nothing with half an event anyway.

use std::ops::Range;

use bytes::{Bytes, BytesMut};

/// The longest event that can be removed, and so the most bytes that are held back.
const MAX_EVENT_BYTES: u64 = 16 << 10;

/// The state of one stream.
#[derive(Default)]
pub(super) struct EventRemover {
    /// The start of an event that may be removed.
    held: BytesMut,
    /// The length of the chunks so far, including `held`.
    length: u64,
    /// Whether the last byte was a carriage return that ended a removed event. A line feed now would be part of it.
    removes_line_feed: bool,
}

impl EventRemover {
    /// Returns whether the stream has had no bytes yet.
    pub(super) fn is_at_start(&self) -> bool {
        self.length == 0
    }

    /// Returns the bytes to send in place of `chunk`.
    ///
    /// `unwanted` has the places in the stream of the events to remove that have ended in this chunk. `undecided` is
    /// where an event starts that has not ended and may yet be unwanted.
    pub(super) fn pass(&mut self, chunk: Bytes, unwanted: &[Range<u64>], undecided: Option<u64>) -> Bytes {
        let data_start = self.length - self.held.len() as u64;
        self.length += chunk.len() as u64;
        let undecided = undecided.filter(|start| self.length - start <= MAX_EVENT_BYTES);
        if self.held.is_empty() && !self.removes_line_feed && unwanted.is_empty() && undecided.is_none() {
            return chunk;
        }

        let mut data = self.prepend_held(chunk);
        let index_of = |position: u64| position.saturating_sub(data_start) as usize;
        if let Some(start) = undecided {
            self.held.extend_from_slice(&data[index_of(start)..]);
            data.truncate(index_of(start));
        }
        // The bytes that are kept move towards the front, over those that are removed.
        let mut kept_length = 0;
        let mut next_index = self.pass_line_feed(&data, 0);
        for span in unwanted.iter().filter(|span| span.end - span.start <= MAX_EVENT_BYTES) {
            self.removes_line_feed = data[index_of(span.end) - 1] == b'\r';
            kept_length = move_to(&mut data, next_index..index_of(span.start), kept_length);
            next_index = self.pass_line_feed(&data, index_of(span.end));
        }
        let rest = next_index..data.len();
        kept_length = move_to(&mut data, rest, kept_length);
        data.truncate(kept_length);
        data.freeze()
    }

    fn prepend_held(&mut self, chunk: Bytes) -> BytesMut {
        if self.held.is_empty() {
            // This copies nothing, unless the chunk's memory is shared.
            return chunk.into();
        }
        let mut data = std::mem::take(&mut self.held);
        data.extend_from_slice(&chunk);
        data
    }

    /// Returns the index after the line feed at `index` if that belongs to a removed event, and otherwise `index`.
    fn pass_line_feed(&mut self, data: &[u8], index: usize) -> usize {
        let is_next_byte_known = index < data.len() || !self.held.is_empty();
        if is_next_byte_known
            && std::mem::take(&mut self.removes_line_feed)
            && data.get(index) == Some(&b'\n')
        {
            return index + 1;
        }
        index
    }
}

/// Moves the bytes of `source` to the index `destination`, and returns the index after them.
fn move_to(data: &mut [u8], source: Range<usize>, destination: usize) -> usize {
    let length = source.len();
    if source.start != destination {
        data.copy_within(source, destination);
    }
    destination + length
}
