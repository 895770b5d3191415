//! What the threads of one target share: the requests that wait to be sent, the series that need a mark, and how
//! far the target is from being stopped.
//!
//! The *collector* thread adds requests, and the *sender* thread takes them. The queue lets the samples of a short
//! outage reach the receiver afterwards. When the queue is full the collector waits, so a dead target costs
//! neither more memory nor any more work. The reclaim thread never waits here, except for the lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};
use shmeter_shm::Entry;

use super::encoder::Body;
use super::removed::RemovedSeries;
use crate::scrape::series::RemovedSeriesBuilder;
use crate::util::millis::Millis;
use crate::util::watchdog;

/// The collector waits while the queued bodies take at least this much memory.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// The most bytes that a request has before compression, until the receiver answers 413.
const MAX_REQUEST_BYTES: usize = 1 << 20;
/// No 413 makes requests smaller than this.
const MIN_REQUEST_BYTES: usize = 4 << 10;

/// A request that waits to be sent.
pub(super) struct Request {
    pub(super) body: Body,
    pub(super) queued_at: Instant,
    /// If this is the last request of a push, the time at which that push began.
    pub(super) ends_push_of: Option<Millis>,
}

/// The stages of a target's life. A target only moves to later stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// Another reader is pushing.
    Standby,
    Running,
    /// The reader is stopping and no other follows, so the collector makes one last push.
    Finishing,
    /// The next reader has taken over, so the collector only adds the last marks.
    HandingOver,
    /// The collector has ended, and the sender ends once the queue is empty.
    Draining,
    /// Both threads end as soon as they can.
    Stopped,
}

struct State {
    stage: Stage,
    requests: VecDeque<Request>,
    queued_bytes: usize,
    max_request_bytes: usize,
    removed: RemovedSeries,
    /// How many requests the sender has taken.
    taken_count: u64,
}

pub(super) struct Queue {
    state: Mutex<State>,
    /// Notified whenever something happens that either thread may be waiting for.
    changed: Condvar,
}

/// The methods for the reclaim thread, and for all threads.
impl Queue {
    pub(super) fn new() -> Queue {
        let state = State {
            stage: Stage::Standby,
            requests: VecDeque::new(),
            queued_bytes: 0,
            max_request_bytes: MAX_REQUEST_BYTES,
            removed: RemovedSeries::default(),
            taken_count: 0,
        };
        Queue { state: Mutex::new(state), changed: Condvar::new() }
    }

    pub(super) fn stage(&self) -> Stage {
        self.state.lock().stage
    }

    /// Moves to `stage`, unless the target is already past it.
    pub(super) fn advance_to(&self, stage: Stage) {
        let mut state = self.state.lock();
        state.stage = state.stage.max(stage);
        self.changed.notify_all();
    }

    /// Notes that the series in `entry` needs a mark. `builder` is that of the entry's table.
    pub(super) fn add_removed(&self, entry: Entry<'_>, builder: &Arc<RemovedSeriesBuilder>) {
        let mut state = self.state.lock();
        let was_urgent = state.removed.is_urgent();
        state.removed.add(entry, builder);
        if state.removed.is_urgent() && !was_urgent {
            self.changed.notify_all();
        }
    }

    /// Returns a number that changes whenever the sender moves on to another request.
    pub(super) fn progress(&self) -> u64 {
        self.state.lock().taken_count
    }

    pub(super) fn queued_bytes(&self) -> usize {
        self.state.lock().queued_bytes
    }

    /// Waits until `is_over` holds, or until `deadline` if there is one.
    fn wait(&self, deadline: Option<Instant>, is_over: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        watchdog::waiting(|| match deadline {
            Some(deadline) => {
                self.changed.wait_while_until(&mut state, |state| !is_over(state), deadline);
            }
            None => self.changed.wait_while(&mut state, |state| !is_over(state)),
        });
        state
    }
}

/// The methods for the collector.
impl Queue {
    /// Waits until this reader is the one that pushes, or is stopped.
    pub(super) fn wait_for_start(&self) {
        drop(self.wait(None, |state| state.stage != Stage::Standby));
    }

    /// Waits until `next_push`, until marks are urgent, or until the stage changes. Returns the stage.
    pub(super) fn wait_for_work(&self, next_push: Instant) -> Stage {
        self.wait(Some(next_push), |state| state.stage != Stage::Running || state.removed.is_urgent()).stage
    }

    /// Waits for room, and then adds `request`. Once the target is stopped, this discards the request.
    pub(super) fn add(&self, request: Request) {
        let has_room = |state: &State| state.queued_bytes < MAX_QUEUED_BYTES;
        let mut state = self.wait(None, |state| has_room(state) || state.stage == Stage::Stopped);
        if state.stage != Stage::Stopped {
            state.queued_bytes += request.body.compressed.len();
            state.requests.push_back(request);
            self.changed.notify_all();
        }
    }

    pub(super) fn has_urgent_marks(&self) -> bool {
        self.state.lock().removed.is_urgent()
    }

    pub(super) fn take_removed(&self) -> RemovedSeries {
        std::mem::take(&mut self.state.lock().removed)
    }

    /// Returns how many bytes a request may have before compression.
    pub(super) fn max_request_bytes(&self) -> usize {
        self.state.lock().max_request_bytes
    }
}

/// The methods for the sender.
impl Queue {
    /// Waits for the oldest request, and takes it. Returns `None` if the sender is to end.
    pub(super) fn take(&self) -> Option<Request> {
        let mut state = self.wait(None, |state| !state.requests.is_empty() || state.stage >= Stage::Draining);
        if state.stage == Stage::Stopped {
            return None;
        }
        let request = state.requests.pop_front()?;
        state.queued_bytes -= request.body.compressed.len();
        state.taken_count += 1;
        self.changed.notify_all();
        Some(request)
    }

    /// Waits until `deadline`, or until the reader begins to stop.
    pub(super) fn pause_until(&self, deadline: Instant) {
        drop(self.wait(Some(deadline), |state| state.stage != Stage::Running));
    }

    /// Makes future requests smaller than one of `refused_bytes`, which the receiver has found too large.
    pub(super) fn shrink_requests(&self, refused_bytes: usize) {
        let mut state = self.state.lock();
        state.max_request_bytes = state.max_request_bytes.min(refused_bytes / 2).max(MIN_REQUEST_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::push::encoder::Size;

    fn request(bytes: usize) -> Request {
        let body = Body { compressed: vec![0; bytes], size: Size::default(), is_extension: false };
        Request { body, queued_at: Instant::now(), ends_push_of: None }
    }

    #[test]
    fn the_queue_never_holds_much_more_than_its_limit_and_loses_nothing() {
        const REQUEST_BYTES: usize = MAX_QUEUED_BYTES / 4;
        let queue = Queue::new();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for extra in 0..20 {
                    queue.add(request(REQUEST_BYTES + extra));
                }
                queue.advance_to(Stage::Draining);
            });
            shmeter_test_kit::wait_until("the queue is full", || queue.queued_bytes() >= MAX_QUEUED_BYTES);
            for extra in 0..20 {
                assert!(queue.queued_bytes() < MAX_QUEUED_BYTES + REQUEST_BYTES);
                assert_eq!(queue.take().unwrap().body.compressed.len(), REQUEST_BYTES + extra);
            }
            assert!(queue.take().is_none());
        });
    }

    #[test]
    fn stopping_releases_a_collector_that_waits_for_room() {
        let queue = Queue::new();
        queue.add(request(MAX_QUEUED_BYTES));
        std::thread::scope(|scope| {
            scope.spawn(|| queue.add(request(1)));
            queue.advance_to(Stage::Stopped);
        });
        assert_eq!(queue.queued_bytes(), MAX_QUEUED_BYTES);
        assert!(queue.take().is_none());
    }
}
