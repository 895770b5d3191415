//! The journal, where changes wait for the store. It is in the zone, so it outlives any reader.
//!
//! The journal has a [queue](super::queue) for each metric, and one for all usage. A metric that the store
//! cannot take therefore holds up no other. One record, the journal's header, has what the queues share.
//!
//! Only the *active reader*, the one process that flushes the zone, changes the queues. One of its threads
//! moves their tails, in *checkpoints* that append the change of each series. Another moves their heads, as
//! the store acknowledges the changes.
//!
//! # Appending exactly once
//!
//! Appending a change must do two things together: move the tail, and update the series' *flushed words*, the
//! last 64-bit words of its record, which note how much of the series' value has already been appended. For
//! example, a counter at 9 whose flushed word is 4 appends a change of 5, and its flushed word becomes 9. A
//! reader that was killed between moving the tail and updating those words would lose the change or count it
//! twice. So an append has three steps, like a redo log:
//!
//! 1. The change is written beyond the tail, where nothing reads it. The new tail is saved in the queue's
//!    *redo tail*, and the series' new flushed words in the *redo area* of the journal's header.
//! 2. [`COMMIT_BIT`] is set in the series' last word. From here on the change counts as appended.
//! 3. The saved flushed words and tail are copied into place. Storing the last word clears the bit.
//!
//! If the reader is killed, the next reader that finds a series with the bit set repeats step 3. Appends are
//! made one at a time, so at most one queue has a redo tail that differs from its tail. Every atomic write in
//! these steps is `Release`, which keeps the writes in this order. The calls to `crash::point` name the steps
//! at which tests can kill the process. The names of the points in an append start with `cut.`.
//!
//! # Requests for an immediate flush
//!
//! The headers also have counters by which any process can ask the active reader to flush at once, and learn
//! the outcome. See [`Journal::request_flush`].

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use shmeter_shm::{Create, InsertError, Priority, Table, TableOptions, Zone};

use super::change::Change;
use super::queue::{BatchMarker, Offset, Queue, QueueId, encode};
use crate::format::journal::{HeaderWord, QueueWord};
use crate::format::store_schema::Fingerprint;
use crate::format::table_kind::TableKind;
use crate::store::Millis;
use crate::util::crash;

/// Set in a series' last word while an append is committed but not yet applied. That word is always a
/// count, so it can spare its top bit.
pub(super) const COMMIT_BIT: u64 = 1 << 63;

/// The header is the only record of its table, and has the empty key.
const HEADER_KEY: &[&[u8]] = &[];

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

/// Whether an append may take a page from the zone's reserve for essential records, which is space that
/// ordinary series may not use.
///
/// Series cannot expire until they are flushed, and a flush needs pages. So if pages could not use that
/// reserve, no series in a full zone could be flushed or expire, and the zone would stay full. The reserve
/// also keeps the other metrics going when one that the store does not take has filled the journal.
#[derive(Clone, Copy)]
pub(super) enum Reserve {
    /// The change is for a queue that cannot be sent for now, so its pages would not soon be freed.
    Denied,
    /// The reserve may be used while the journal has few pages, apart from the `delayed_pages` of the queues
    /// that cannot be sent.
    Allowed { delayed_pages: u64 },
}

/// A handle on a zone's journal.
pub(crate) struct Journal {
    header: Table,
    queue_headers: Table,
    pages: Table,
    /// The metrics that have a queue. Only the active reader knows them, from [`Journal::find_queues`] on.
    ///
    /// The lock also keeps a queue from being removed while another thread frees its pages.
    metrics: Mutex<FxHashSet<Fingerprint>>,
    /// The sum of the queues' backlogs. Only the active reader knows it, from [`Journal::end_recovery`] on.
    backlog_bytes: AtomicU64,
    capacity_bytes: u64,
    capacity_pages: u64,
    /// How many pages the queues that are being sent may have, if they are to use the [`Reserve`].
    reserve_pages: u64,
}

impl Journal {
    /// Opens the zone's journal, and creates it if the zone has none.
    pub(super) fn open(zone: &Zone) -> Result<Journal, InsertError> {
        let declare = |kind: TableKind| zone.table(kind.table_name(), kind.words(), TableOptions::default());
        let header = declare(TableKind::Journal)?;
        header.upsert(HEADER_KEY, essential(), |_, _| ())?;

        // The journal may take a quarter of the space for ordinary records. It may use only half of the
        // essential reserve, which leaves room for the built-in metrics.
        let capacity_bytes = zone.room_for(Priority::Normal) / 4;
        let reserve_bytes = zone.room_for(Priority::Essential) / 2;
        Ok(Journal {
            header,
            queue_headers: declare(TableKind::JournalQueues)?,
            pages: declare(TableKind::JournalPages)?,
            metrics: Mutex::default(),
            backlog_bytes: AtomicU64::new(0),
            capacity_bytes,
            capacity_pages: capacity_bytes / Queue::page_size(),
            reserve_pages: reserve_bytes / Queue::page_size(),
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

    pub(super) fn queue(&self, id: QueueId) -> Queue<'_> {
        // The shared queue has its positions at the start of the journal's own header.
        let headers = if id == QueueId::Shared { &self.header } else { &self.queue_headers };
        Queue { id, headers, pages: &self.pages }
    }

    /// Returns every queue, including those that are empty.
    pub(super) fn queues(&self) -> Vec<Queue<'_>> {
        let metrics = self.metrics.lock();
        let ids = metrics.iter().copied().map(QueueId::Metric).chain([QueueId::Shared]);
        ids.map(|id| self.queue(id)).collect()
    }

    /// Returns the size of the changes that the store has not acknowledged, if this is the active reader.
    pub(crate) fn backlog_bytes(&self) -> u64 {
        self.backlog_bytes.load(Relaxed)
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
}

/// Requests for an immediate flush.
impl Journal {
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

    /// Reports that the usage from before the first `count` requests is in the ledger.
    pub(super) fn set_usage_requests_served(&self, count: u64) {
        let mut metrics = self.metrics.lock();
        // If the zone has no room for the header, the requests are served along with all other changes.
        if self.queue_headers.upsert(&[Fingerprint::LEDGER.to_bytes()], essential(), |_, _| ()).is_ok() {
            metrics.insert(Fingerprint::LEDGER);
            self.queue(QueueId::LEDGER).store(QueueWord::FlushesServed, count);
        }
    }

    /// Reports that those of the first `count` requests which have not been served have failed.
    pub(super) fn set_requests_failed(&self, count: u64) {
        self.store(HeaderWord::FlushesFailed, count);
    }

    pub(crate) fn request_status(&self, request: FlushRequest) -> RequestStatus {
        // The sender reports what is served before what has failed, so they are read in the opposite order.
        let has_failed = self.load(HeaderWord::FlushesFailed) >= request.0;
        if self.load(HeaderWord::FlushesServed) >= request.0 {
            RequestStatus::Served
        } else if has_failed {
            RequestStatus::Failed
        } else {
            RequestStatus::Pending
        }
    }

    /// Does what [`Journal::request_status`] does, for a caller that waits only for usage.
    pub(crate) fn usage_request_status(&self, request: FlushRequest) -> RequestStatus {
        let overall = self.request_status(request);
        let is_usage_served = self.queue(QueueId::LEDGER).load(QueueWord::FlushesServed) >= request.0;
        if is_usage_served { RequestStatus::Served } else { overall }
    }
}

/// What the thread that makes the checkpoints does.
impl Journal {
    /// Appends `change` to its metric's queue, and makes `flushed` the last words of `series`. Either both
    /// happen or neither, even if this process is killed. Fails if the journal is full.
    ///
    /// `flushed` is empty for a change that leaves no trace in its series, such as a gauge's current value.
    /// `buffer` is scratch space, which the caller keeps to save an allocation for each change.
    pub(super) fn append(
        &self,
        change: &Change,
        series: &[AtomicU64],
        flushed: &[u64],
        reserve: Reserve,
        buffer: &mut Vec<u8>,
    ) -> Result<(), InsertError> {
        encode(change, buffer)?;
        let queue = self.queue(QueueId::Metric(change.metric));
        let append_to = |header: &[AtomicU64], queue_header: &[AtomicU64]| {
            let tail = &queue_header[QueueWord::Tail as usize];
            let Offset(new_tail) =
                queue.write(Offset(tail.load(Acquire)), buffer, self.ways_to_create(reserve))?;
            queue_header[QueueWord::RedoTail as usize].store(new_tail, Release);
            save_redo(header, flushed);
            crash::point("cut.written");
            if !flushed.is_empty() {
                commit(series);
            }
            // The change is counted before the sender can see it, so that the sum is never negative.
            self.backlog_bytes.fetch_add(buffer.len() as u64, Relaxed);
            apply_redo(header, series, || tail.store(new_tail, Release));
            Ok(())
        };
        self.queue_headers.upsert(&[change.metric.to_bytes()], essential(), |queue_header, is_new| {
            if is_new {
                self.metrics.lock().insert(change.metric);
            }
            let appended = self.header.read(HEADER_KEY, |header| append_to(header, queue_header));
            appended.unwrap_or(Err(InsertError::Full))
        })?
    }

    /// Returns how a page is usually created, and how it is created if that fails.
    fn ways_to_create(&self, reserve: Reserve) -> [Create<'static>; 2] {
        let usual = Create::default().limit(self.capacity_pages as u32);
        let Reserve::Allowed { delayed_pages } = reserve else { return [usual, usual] };
        // A queue can take pages from the reserve and then be delayed. The cap keeps that from adding up.
        let delayed_pages = delayed_pages.min(self.capacity_pages + self.reserve_pages);
        [usual, essential().limit((delayed_pages + self.reserve_pages) as u32)]
    }

    /// Lists the queues that earlier readers have left. This walks the whole zone, and is the first of three
    /// steps with which a reader takes the journal over. [`Journal::recover`] is the second.
    pub(super) fn find_queues(&self) {
        let mut metrics = self.metrics.lock();
        self.queue_headers.for_each(|entry| {
            let key = entry.key().next().and_then(|part| part.to_vec().try_into().ok());
            metrics.extend(key.map(Fingerprint::from_bytes));
        });
    }

    /// Finishes an append from `series` that a killed reader had committed, if there is one.
    ///
    /// `series` must have flushed words. In any other record the top bit of the last word is data.
    pub(super) fn recover(&self, series: &[AtomicU64]) {
        let is_committed = series.last().is_some_and(|last| last.load(Acquire) & COMMIT_BIT != 0);
        if !is_committed {
            return;
        }
        let move_tails = || {
            for queue in self.queues() {
                let redo_tail = match queue.id {
                    QueueId::Shared => self.load(HeaderWord::RedoTail),
                    QueueId::Metric(_) => queue.load(QueueWord::RedoTail),
                };
                queue.store(QueueWord::Tail, redo_tail);
            }
        };
        self.header.read(HEADER_KEY, |header| apply_redo(header, series, move_tails));
    }

    /// Cancels an append that a killed reader had not committed, and frees the pages that it had not freed.
    /// This must follow [`Journal::recover`], and come before any append.
    pub(super) fn end_recovery(&self) {
        let mut backlog_bytes: u64 = 0;
        for queue in self.queues() {
            let Offset(tail) = queue.tail();
            match queue.id {
                QueueId::Shared => self.store(HeaderWord::RedoTail, tail),
                QueueId::Metric(_) => queue.store(QueueWord::RedoTail, tail),
            }
            queue.free_sent_pages();
            backlog_bytes = backlog_bytes.saturating_add(queue.backlog_bytes());
        }
        self.backlog_bytes.store(backlog_bytes, Relaxed);
    }

    /// Frees the last page of each empty queue. Many idle metrics could otherwise fill a small journal.
    pub(super) fn free_idle_pages(&self) {
        for queue in self.queues() {
            queue.free_pages_if_empty();
        }
    }

    /// Removes a metric's queue, unless it has changes.
    pub(super) fn remove_queue_if_empty(&self, metric: Fingerprint) {
        let mut metrics = self.metrics.lock();
        let queue = self.queue(QueueId::Metric(metric));
        if queue.is_empty() {
            queue.free_pages_if_empty();
            self.queue_headers.delete(&[metric.to_bytes()]);
            metrics.remove(&metric);
        }
    }
}

/// What the thread that sends the changes does.
impl Journal {
    /// Opens a batch of the changes of `queue` up to `end`. Its number is above that of every earlier batch of
    /// any queue, and is at least `min_sequence`.
    pub(super) fn begin_batch(&self, queue: Queue<'_>, end: Offset, min_sequence: u64) -> BatchMarker {
        let sequence = self.load(HeaderWord::Sequence).saturating_add(1).max(min_sequence);
        // The number is stored first, so that an open batch never has the number of its predecessor.
        self.store(HeaderWord::Sequence, sequence);
        queue.store(QueueWord::Sequence, sequence);
        crash::point("send.numbered");
        queue.store(QueueWord::SendingTo, end.0);
        BatchMarker { end, sequence }
    }

    /// Removes a batch that the store has acknowledged, unless another reader has done so.
    pub(super) fn end_batch(&self, queue: Queue<'_>, batch: BatchMarker) {
        let _no_removal = self.metrics.lock();
        if queue.open_batch() != Some(batch) {
            return;
        }
        let batch_bytes = batch.end.bytes_since(queue.head());
        queue.store(QueueWord::Head, batch.end.0);
        crash::point("send.acknowledged");
        // The closure always returns `Some`, so the update cannot fail.
        let _ =
            self.backlog_bytes.fetch_update(Relaxed, Relaxed, |sum| Some(sum.saturating_sub(batch_bytes)));
        queue.free_sent_pages();
    }
}

fn essential() -> Create<'static> {
    Create::default().priority(Priority::Essential)
}

/// Completes step 1 of an append, by saving the series' new flushed words in the journal's header.
fn save_redo(header: &[AtomicU64], flushed: &[u64]) {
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
fn apply_redo(header: &[AtomicU64], series: &[AtomicU64], move_tail: impl FnOnce()) {
    let flushed_count = header[HeaderWord::RedoLength as usize].load(Relaxed) as usize;
    let flushed = &series[series.len().saturating_sub(flushed_count)..];
    let mut words_and_saved = flushed.iter().zip(&header[HeaderWord::Redo as usize..]);
    // The last word holds the commit bit, so it must be stored after everything else.
    let last = words_and_saved.next_back();

    for (word, saved) in words_and_saved {
        word.store(saved.load(Relaxed), Release);
    }
    crash::point("cut.half_advanced");
    move_tail();
    crash::point("cut.published");
    if let Some((word, saved)) = last {
        word.store(saved.load(Relaxed) & !COMMIT_BIT, Release);
    }
}

#[cfg(test)]
mod tests;
