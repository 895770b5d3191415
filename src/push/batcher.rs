//! Gives each series its time, and divides the series among requests of a bounded size.
//!
//! A receiver takes the samples of a series only in the order of their times, and takes only one sample for each
//! time. So a *mark*, which says that a series has ended, gets a later time than any value before it, and an
//! earlier time than any value after it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::encoder::{Encoder, Reading};
use super::queue::{Queue, Request};
use crate::scrape::series::Series;
use crate::util::clock::Clock;
use crate::util::millis::Millis;

/// The most samples in one request, except that the samples of one histogram stay together.
const MAX_SAMPLES: u64 = 5000;
/// All the values of a push get the same time, unless the push takes longer than this.
const MAX_TIME_ERROR: Duration = Duration::from_secs(1);

pub(super) struct Batcher {
    encoder: Box<dyn Encoder>,
    queue: Arc<Queue>,
    max_bytes: usize,
    /// The time that values get now.
    time: Millis,
    /// For each part of a push, the time at which this reader first pushed that part.
    ///
    /// OTLP wants to know when each total began, which the zone does not record. For that case, OTLP has a series'
    /// first point start at its own time, and the later points repeat that start. A series is always in the same
    /// part, so one time for each part is enough. A series that is created later did begin after that time.
    start_times: Vec<Millis>,
}

impl Batcher {
    pub(super) fn new(encoder: Box<dyn Encoder>, queue: Arc<Queue>) -> Batcher {
        let max_bytes = queue.max_request_bytes();
        Batcher { encoder, queue, max_bytes, time: Millis::default(), start_times: Vec::new() }
    }

    /// Moves on to the current time, which differs from every time that has been used, and returns it.
    pub(super) fn tick(&mut self) -> Millis {
        self.time = next_time(self.time, Clock::default().now());
        self.max_bytes = self.queue.max_request_bytes();
        self.time
    }

    /// Adds values that have just been read. `part` counts the calls of this method within one push, from 0.
    pub(super) fn add_values(&mut self, part: usize, all_series: &[Series]) {
        if Clock::default().now().since(self.time) > MAX_TIME_ERROR {
            self.tick();
        }
        if part >= self.start_times.len() {
            self.start_times.resize(part + 1, self.time);
        }
        // The start is later than the time only if the system's clock has been set back.
        let start_time = self.start_times[part].min(self.time);
        for series in all_series {
            self.add(series, Reading { time: self.time, start_time, is_mark: false });
        }
    }

    /// Queues a mark for each of `all_series`, in requests that have no values.
    pub(super) fn queue_marks(&mut self, all_series: impl Iterator<Item = Series>) {
        let mut all_series = all_series.peekable();
        if all_series.peek().is_none() {
            return;
        }
        self.queue_batch(None);
        let time = self.tick();
        let start_time = self.start_times.first().map_or(time, |&first| first.min(time));
        for series in all_series {
            self.add(&series, Reading { time, start_time, is_mark: true });
        }
        self.queue_batch(None);
        self.tick();
    }

    fn add(&mut self, series: &Series, reading: Reading) {
        // A full batch is queued only when another series follows, so the last batch of a push is never empty.
        let size = self.encoder.size();
        if size.samples >= MAX_SAMPLES || size.bytes >= self.max_bytes {
            self.queue_batch(None);
        }
        self.encoder.add(series, reading);
    }

    /// Queues all that has been added, and waits for room if it has to. If that ends a push, `ends_push_of` is the
    /// time at which the push began.
    pub(super) fn queue_batch(&mut self, ends_push_of: Option<Millis>) {
        // Compressing in memory fails only for an input of several gigabytes.
        let bodies = self.encoder.finish().unwrap_or_default();
        let body_count = bodies.len();
        for (number, mut body) in (1..).zip(bodies) {
            // The queue counts a body's length as its memory.
            body.compressed.shrink_to_fit();
            let ends_push_of = ends_push_of.filter(|_| number == body_count);
            self.queue.add(Request { body, queued_at: Instant::now(), ends_push_of });
        }
    }
}

/// Returns the time to use after `previous`. That is `now`, unless `now` is the same or slightly earlier. A clock
/// that has been set back a long way is followed, because the earlier time was probably the wrong one.
fn next_time(previous: Millis, now: Millis) -> Millis {
    let is_too_early = now <= previous && previous.since(now) <= MAX_TIME_ERROR;
    if is_too_early { Millis(previous.0 + 1) } else { now }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_rising_unless_the_clock_is_set_back_a_long_way() {
        for (now, expected) in [(9000, 9000), (5000, 5001), (4500, 5001), (1000, 1000)] {
            assert_eq!(next_time(Millis(5000), Millis(now)), Millis(expected), "{now}");
        }
    }
}
