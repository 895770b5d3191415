//! Working out when each part of a body may be sent under `limit_rate`.

use std::num::NonZeroU64;
use std::time::Duration;

use tokio::time::Instant;

/// How many writes a second a body is split into, so that it flows evenly.
const WRITES_PER_SECOND: u64 = 10;

/// How fast one response may be sent.
#[derive(Clone, Copy)]
pub(crate) struct RateLimit {
    pub(crate) bytes_per_second: NonZeroU64,
    /// How many bytes are sent before the limit applies.
    pub(crate) unlimited_bytes: u64,
}

/// The progress of one response under its limit.
pub(super) struct Pacer {
    limit: RateLimit,
    began: Instant,
    sent_bytes: u64,
}

impl Pacer {
    /// Starts the clock for a response whose head, of `head_bytes`, has just been sent.
    pub(super) fn new(limit: RateLimit, head_bytes: u64) -> Pacer {
        Pacer { limit, began: Instant::now(), sent_bytes: head_bytes }
    }

    /// Plans the next write, given that `available` bytes are ready. Returns how many of them to write, and
    /// the earliest time for that.
    pub(super) fn next_write(&mut self, available: usize) -> (usize, Instant) {
        let rate = self.limit.bytes_per_second.get();
        // As in nginx, the first second's worth is sent at once.
        let burst = self.limit.unlimited_bytes.saturating_add(rate);
        let step = burst.saturating_sub(self.sent_bytes).max(rate.div_ceil(WRITES_PER_SECOND));
        let length = step.min(available as u64);
        self.sent_bytes += length;

        let paced_bytes = self.sent_bytes.saturating_sub(burst);
        (length as usize, self.began + Duration::from_secs_f64(paced_bytes as f64 / rate as f64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unlimited_bytes_and_the_first_second_go_at_once_and_the_rest_at_the_rate() {
        let limit = RateLimit { bytes_per_second: NonZeroU64::new(1000).unwrap(), unlimited_bytes: 500 };
        let mut pacer = Pacer::new(limit, 200);
        let began = pacer.began;
        assert_eq!(pacer.next_write(5000), (1300, began));
        assert_eq!(pacer.next_write(3700), (100, began + Duration::from_millis(100)));
        assert_eq!(pacer.next_write(25), (25, began + Duration::from_millis(125)));
    }
}
