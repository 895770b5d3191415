//! Unit tests of the journal and its queues.

use super::*;
use crate::flush::change::Delta;
use crate::format::journal::PAGE_WORDS;

const A: Fingerprint = Fingerprint::from_bytes([1; 8]);
const B: Fingerprint = Fingerprint::from_bytes([2; 8]);
const PAGE_BYTES: usize = PAGE_WORDS * 8;
const NO_DELAY: Reserve = Reserve::Allowed { delayed_pages: 0 };

fn new_journal() -> (Journal, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let zone = Zone::open(folder.path().join("zone"), 1 << 20).unwrap();
    (Journal::open(&zone).unwrap(), folder)
}

/// Returns the journal as the next reader has it, after that reader has looked at `series`.
fn take_over(journal: &Journal, series: &[AtomicU64]) -> Journal {
    let successor = Journal::open(journal.header.zone()).unwrap();
    successor.find_queues();
    successor.recover(series);
    successor.end_recovery();
    successor
}

fn change(metric: Fingerprint, key: &str) -> Change {
    Change { metric, at: Millis(1), key: key.into(), delta: Delta::Level(1.0) }
}

fn try_append(journal: &Journal, metric: Fingerprint, key: &str, reserve: Reserve) -> bool {
    // The empty slices are the series' words and its new flushed words: this change updates no series.
    journal.append(&change(metric, key), &[], &[], reserve, &mut Vec::new()).is_ok()
}

fn append(journal: &Journal, metric: Fingerprint, key: &str) {
    assert!(try_append(journal, metric, key, NO_DELAY));
}

/// Returns the key of each change in a queue, or `None` for a change that is damaged.
fn keys(journal: &Journal, id: QueueId) -> Vec<Option<String>> {
    let queue = journal.queue(id);
    queue.entries(queue.tail()).map(|entry| entry.change.map(|change| change.key)).collect()
}

fn acknowledge_all(journal: &Journal, metric: Fingerprint) {
    let queue = journal.queue(QueueId::Metric(metric));
    journal.end_batch(queue, journal.begin_batch(queue, queue.tail(), 0));
}

fn values(series: &[AtomicU64]) -> Vec<u64> {
    series.iter().map(|word| word.load(Relaxed)).collect()
}

/// Runs step 1 of an append, as a reader that is then killed would. A metric's queue must exist.
fn begin_append(journal: &Journal, id: QueueId, key: &str, flushed: &[u64]) {
    let mut buffer = Vec::new();
    encode(&change(A, key), &mut buffer).unwrap();
    let queue = journal.queue(id);
    let Offset(new_tail) = queue.write(queue.tail(), &buffer, journal.ways_to_create(NO_DELAY)).unwrap();
    match id {
        QueueId::Shared => journal.store(HeaderWord::RedoTail, new_tail),
        QueueId::Metric(_) => queue.store(QueueWord::RedoTail, new_tail),
    }
    journal.header.read(HEADER_KEY, |header| save_redo(header, flushed)).unwrap();
}

#[test]
fn each_metrics_changes_come_back_in_order_even_if_they_span_pages() {
    let (journal, _folder) = new_journal();
    let long_key = "x".repeat(3 * PAGE_BYTES);
    let all_keys = ["first", &long_key, "last"];
    for key in all_keys {
        append(&journal, A, key);
        append(&journal, B, "other");
    }
    assert_eq!(keys(&journal, QueueId::Metric(A)), all_keys.map(|key| Some(key.to_owned())));
    assert_eq!(take_over(&journal, &[]).backlog_bytes(), journal.backlog_bytes());
    assert_eq!(Queue::page_size(), 512);
}

#[test]
fn a_full_journal_refuses_a_change_and_leaves_its_series_alone() {
    let (journal, _folder) = new_journal();
    // The series has one word for its value, and one flushed word.
    let series = [9, 0].map(AtomicU64::new);
    let mut appended = 0;
    while journal.append(&change(A, "key"), &series, &[appended + 1], NO_DELAY, &mut Vec::new()).is_ok() {
        appended += 1;
    }
    assert!(appended > 0);
    assert_eq!(values(&series), [9, appended]);
    assert_eq!(keys(&journal, QueueId::Metric(A)).len() as u64, appended);
}

#[test]
fn a_delayed_queue_that_fills_the_journal_leaves_the_reserve_to_the_others() {
    let (journal, _folder) = new_journal();
    while try_append(&journal, A, "key", Reserve::Denied) {}
    assert!(!try_append(&journal, B, "key", Reserve::Denied));
    let delayed_pages = journal.queue(QueueId::Metric(A)).page_count();
    assert!(try_append(&journal, B, "key", Reserve::Allowed { delayed_pages }));
}

#[test]
fn recovery_finishes_a_committed_append_even_by_the_first_release() {
    for id in [QueueId::Metric(A), QueueId::Shared] {
        let (journal, _folder) = new_journal();
        append(&journal, A, "sent");
        acknowledge_all(&journal, A);
        append(&journal, B, "other");
        let series = [9, 0, 0].map(AtomicU64::new);
        begin_append(&journal, id, "key", &[4, 5]);
        commit(&series);
        assert_eq!(keys(&journal, id), []);

        let journal = take_over(&journal, &series);
        assert_eq!(values(&series), [9, 4, 5]);
        assert_eq!(keys(&journal, id), [Some("key".into())]);
        assert_eq!(keys(&journal, QueueId::Metric(B)), [Some("other".into())]);
    }
}

#[test]
fn an_append_that_was_not_committed_stays_cancelled_when_a_later_one_is_recovered() {
    for id in [QueueId::Metric(A), QueueId::Shared] {
        let (journal, _folder) = new_journal();
        for metric in [A, B] {
            append(&journal, metric, "sent");
            acknowledge_all(&journal, metric);
        }
        let series = [9, 0, 0].map(AtomicU64::new);
        begin_append(&journal, id, "cancelled", &[4, 5]);
        let journal = take_over(&journal, &series);
        assert_eq!(values(&series), [9, 0, 0]);

        begin_append(&journal, QueueId::Metric(B), "committed", &[4, 5]);
        commit(&series);
        let journal = take_over(&journal, &series);
        assert_eq!(keys(&journal, id), []);
        assert_eq!(keys(&journal, QueueId::Metric(B)), [Some("committed".into())]);
    }
}

#[test]
fn a_damaged_length_loses_only_what_follows_it() {
    let (journal, _folder) = new_journal();
    let queue = journal.queue(QueueId::Metric(A));
    append(&journal, A, "first");
    let second = queue.tail();
    append(&journal, A, "second");
    append(&journal, A, "third");
    queue.write(second, &[0xff; 8], journal.ways_to_create(NO_DELAY)).unwrap();
    assert_eq!(keys(&journal, queue.id), [Some("first".into()), None]);
}

#[test]
fn a_batch_stays_open_until_it_is_acknowledged_and_then_frees_its_pages() {
    let (journal, _folder) = new_journal();
    let queue = journal.queue(QueueId::Metric(A));
    append(&journal, A, &"x".repeat(2 * PAGE_BYTES));
    // The minimum of 100 becomes this batch's number, so the next two batches get 101 and 102.
    let batch = journal.begin_batch(queue, queue.tail(), 100);
    append(&journal, A, "later");
    append(&journal, B, "other");
    acknowledge_all(&journal, B);
    assert_eq!(queue.open_batch(), Some(batch));

    journal.end_batch(queue, batch);
    assert_eq!(queue.open_batch(), None);
    assert_eq!([0, 1, 2].map(|page| queue.has_page(page)), [false, false, true]);
    assert_eq!(keys(&journal, queue.id), [Some("later".into())]);
    assert_eq!(journal.backlog_bytes(), queue.backlog_bytes());
    assert_eq!(journal.begin_batch(queue, queue.tail(), 0).sequence, 102);
}

#[test]
fn only_an_empty_queue_gives_up_its_last_page_or_is_removed() {
    let (journal, _folder) = new_journal();
    for metric in [A, B] {
        append(&journal, metric, "first");
    }
    acknowledge_all(&journal, A);
    journal.free_idle_pages();
    assert_eq!([A, B].map(|metric| journal.queue(QueueId::Metric(metric)).has_page(0)), [false, true]);

    append(&journal, A, "second");
    assert_eq!(keys(&journal, QueueId::Metric(A)), [Some("second".into())]);
    acknowledge_all(&journal, A);
    for metric in [A, B] {
        journal.remove_queue_if_empty(metric);
    }
    let ids: Vec<QueueId> = take_over(&journal, &[]).queues().iter().map(|queue| queue.id).collect();
    assert_eq!(ids, [QueueId::Metric(B), QueueId::Shared]);
}

#[test]
fn an_answer_covers_only_the_requests_that_were_seen() {
    use RequestStatus::{Failed, Pending, Served};
    let (journal, _folder) = new_journal();
    let requests = [(); 4].map(|()| journal.request_flush());
    journal.set_requests_served(1);
    journal.set_usage_requests_served(2);
    journal.set_requests_failed(3);
    assert_eq!(requests.map(|request| journal.request_status(request)), [Served, Failed, Failed, Pending]);
    assert_eq!(
        requests.map(|request| journal.usage_request_status(request)),
        [Served, Served, Failed, Pending]
    );
}
