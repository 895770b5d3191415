//! The layout of the journal, which is where changes wait in the zone for the store.
//! [`crate::flush::journal`] has the protocol that reads and writes it.
//!
//! The journal has a *queue* for each metric, and one for all usage. A queue is an endless stream of 64-bit
//! words, which is stored in *pages*: records that are keyed by the metric's fingerprint and the page's number.
//! One more record for each queue, its header, holds offsets into that stream.
//!
//! ```text
//! ... acknowledged by the store | being sent | waiting |
//!                             Head       SendingTo    Tail
//! ```
//!
//! A *checkpoint* is the step of the flush that appends what each series has gained since the last
//! checkpoint. For each series it must both move the tail and update the series' own note of what has been
//! flushed. If the reader were killed between the two, the gain would be lost or sent twice. The checkpoint
//! therefore first writes both updates to *redo* words, from which the next reader can finish them.
//!
//! The first release kept the changes of all metrics in one *shared queue*, which a zone may still have. Its pages
//! are keyed by their number alone, and its offsets are in the header of the journal as a whole.

use super::limits::MAX_BUCKETS;
use super::shape::classic_histogram_words;

/// The number of words in a page. With its key and the overhead of a record, a page then takes 512 bytes,
/// which is small enough to find room even in a fragmented zone.
pub(crate) const PAGE_WORDS: usize = 60;

/// How many bytes of a page's number follow the fingerprint in the page's key. The key then takes two words.
pub(crate) const PAGE_NUMBER_BYTES: usize = 6;

/// The number of words in the header of a metric's queue.
pub(crate) const QUEUE_WORDS: usize = QueueWord::FlushesServed as usize + 1;

/// The number of words in the journal's header. Its redo words have room for the longest note of what has been flushed,
/// which is that of a histogram with `MAX_BUCKETS` bounds.
pub(crate) const HEADER_WORDS: usize = HeaderWord::Redo as usize + classic_histogram_words(MAX_BUCKETS);

/// The index of each word in the header of a queue. The order of the variants is part of the zone's format.
///
/// The shared queue has only the first four, which are the first words of the journal's header.
#[derive(Clone, Copy)]
pub(crate) enum QueueWord {
    /// The offset of the oldest change that the store has not acknowledged.
    Head,
    /// The offset at which the next change will be appended.
    Tail,
    /// The offset at which the current *batch* ends. A batch is the changes that go to the store in one
    /// call.
    SendingTo,
    /// The sequence number of the batch that is being sent, by which the store recognizes a resend.
    Sequence,
    /// The value that `Tail` is to have once the change that is being appended is complete.
    RedoTail,
    /// Only the queue of usage has a value here. It is like [`HeaderWord::FlushesServed`], for usage alone.
    FlushesServed,
}

/// The index of each word in the journal's header. The order of the variants is part of the zone's format.
#[derive(Clone, Copy)]
pub(crate) enum HeaderWord {
    /// The sequence number of the latest batch of any queue. This is also the shared queue's
    /// [`QueueWord::Sequence`], which is safe because no other queue is sent until the shared queue is empty.
    Sequence = QueueWord::Sequence as isize,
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
    /// The shared queue's [`QueueWord::RedoTail`].
    RedoTail,
    /// How many of the words from `Redo` on are in use.
    RedoLength,
    /// The first word of the series' new note of what has been flushed. The note is to be copied to the
    /// end of the series' record.
    Redo,
}
