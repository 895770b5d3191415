//! The layout of the journal, which is the queue in the zone where changes wait for the store.
//! [`crate::flush::journal`] has the protocol that reads and writes it.
//!
//! The journal is an endless stream of 64-bit words, which is stored in *pages*: records that are keyed
//! by their page number. One more record, the *header*, holds offsets into that stream.
//!
//! ```text
//! ... acknowledged by the store | being sent | waiting |
//!                             Head       SendingTo    Tail
//! ```
//!
//! A *checkpoint* is the step of the flush that appends what each series has gained since the last
//! checkpoint. For each series it must both move the tail and update the series' own note of what has been
//! flushed. If the reader were killed between the two, the gain would be lost or sent twice. The checkpoint
//! therefore first writes both updates to the header's *redo* words, from which the next reader can finish
//! them.

use super::limits::MAX_BUCKETS;
use super::shape::classic_histogram_words;

/// The number of words in a page. With its key and the overhead of a record, a page then takes 512 bytes,
/// which is small enough to find room even in a fragmented zone.
pub(crate) const PAGE_WORDS: usize = 60;

/// The number of words in the header. Its redo words have room for the longest note of what has been flushed,
/// which is that of a histogram with `MAX_BUCKETS` bounds.
pub(crate) const HEADER_WORDS: usize = HeaderWord::Redo as usize + classic_histogram_words(MAX_BUCKETS);

/// The index of each word in the header. The order of the variants is part of the zone's format.
#[derive(Clone, Copy)]
pub(crate) enum HeaderWord {
    /// The offset of the oldest change that the store has not acknowledged.
    Head,
    /// The offset at which the next change will be appended.
    Tail,
    /// The offset at which the current *batch* ends. A batch is the changes that go to the store in one
    /// call.
    SendingTo,
    /// The sequence number of the batch that is being sent, by which the store recognizes a resend.
    Sequence,
    /// The time of the last checkpoint, in milliseconds since the Unix epoch. It is 0 in a new zone. A reader
    /// that has flushed every change when it stops also sets it to 0, so that the first changes after a
    /// restart go in the window of the restart, and not in that of the shutdown.
    CheckpointTime,
    /// How many times any process has asked for an immediate flush, to wait for its writes to reach the
    /// store. Each request is known by its number, counted from 1.
    FlushesRequested,
    /// The number of the latest request that has been served: everything written before that request has
    /// reached the store.
    FlushesServed,
    /// The number of the latest request that the flush had seen when the store last failed. The requests up
    /// to this one that have not been served count as failed, so that their callers stop waiting.
    FlushesFailed,
    /// The value that `Tail` is to have once the change that is being appended is complete.
    RedoTail,
    /// How many of the words from `Redo` on are in use.
    RedoLength,
    /// The first word of the series' new note of what has been flushed. The note is to be copied to the
    /// end of the series' record.
    Redo,
}
