//! The layout of the journal's header and pages. [`crate::flush::journal`] says how they are used.

use super::limits::MAX_BUCKETS;

/// With its key, a page is 512 bytes, for which even a fragmented zone has room.
pub(crate) const PAGE_WORDS: usize = 60;
pub(crate) const HEADER_WORDS: usize = HeaderWord::Redo as usize + MAX_BUCKETS + 2;

/// The words of the header, in order.
#[derive(Clone, Copy)]
pub(crate) enum HeaderWord {
    Head,
    Tail,
    SendingTo,
    /// The number of the batch that is being sent.
    Sequence,
    /// The time of the last checkpoint, or 0 if it left nothing behind and no reader has followed.
    CheckpointTime,
    /// How often any process has asked for a flush at once.
    FlushesRequested,
    /// How many of those have been made.
    FlushesServed,
    /// How many had been heard when the store last failed.
    FlushesFailed,
    RedoTail,
    RedoLength,
    Redo,
}
