//! Limiting the rate of each key's requests, by the generic cell rate algorithm (GCRA).
//!
//! At the allowed rate, requests are one *interval* apart. A key's record is a single word: the time at which
//! its next request is *due*. A request that comes before then is in *excess* by the difference, and is refused
//! if that is more than its burst of intervals. An admitted request moves the due time on by one interval, with
//! one compare-and-swap.
//!
//! This gives the same answers as nginx's leaky bucket, whose two numbers need a lock. Times are nanoseconds on
//! the host's monotonic clock. The word guards no other data.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use shmeter_shm::{Table, TableOptions};

use super::room::{RECORD_BYTES, Room};
use crate::error::Error;
use crate::metrics::Metrics;

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// How many requests a key may make in a length of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// The time between two requests, which is at least 1.
    interval_nanos: u64,
}

impl Rate {
    /// Returns the rate of `requests` each second. Zero counts as one.
    pub fn per_second(requests: u32) -> Rate {
        Rate::new(requests, NANOS_PER_SECOND)
    }

    /// Returns the rate of `requests` each minute. Zero counts as one.
    pub fn per_minute(requests: u32) -> Rate {
        Rate::new(requests, 60 * NANOS_PER_SECOND)
    }

    fn new(requests: u32, period_nanos: u64) -> Rate {
        Rate { interval_nanos: period_nanos.div_ceil(u64::from(requests.max(1))) }
    }

    /// Returns the time that `requests` take at this rate.
    fn nanos_for(self, requests: u32) -> u64 {
        self.interval_nanos.saturating_mul(u64::from(requests))
    }
}

/// How far a request is ahead of its key's rate.
#[derive(Clone, Copy, Debug)]
pub struct Excess {
    nanos: u64,
    rate: Rate,
}

impl Excess {
    /// Returns the excess as a number of requests, which is 0 for a request that keeps to the rate.
    pub fn requests(self) -> f64 {
        self.nanos as f64 / self.rate.interval_nanos as f64
    }

    /// Returns how long it is until the excess has fallen to `requests`. With 0, that is how long the request
    /// must wait to keep to the rate. With the burst, it is when a refused request may be tried again.
    pub fn time_until(self, requests: u32) -> Duration {
        Duration::from_nanos(self.nanos.saturating_sub(self.rate.nanos_for(requests)))
    }
}

/// The rules by which a key's due time changes.
#[derive(Clone, Copy, Debug)]
struct Schedule {
    rate: Rate,
    max_burst: u32,
}

impl Schedule {
    /// Returns the furthest into the future that a due time can be set.
    fn horizon_nanos(self) -> u64 {
        self.rate.nanos_for(self.max_burst).saturating_add(self.rate.interval_nanos)
    }

    /// Returns the excess of a request at the time `now`, as an error if that is more than `burst`.
    fn judge(self, due: u64, now: u64, burst: u32) -> Result<Excess, Excess> {
        let mut nanos = due.saturating_sub(now);
        // Such a time was stored before the host restarted, or under another rate, so the key starts afresh.
        if nanos > self.horizon_nanos() {
            nanos = 0;
        }
        let excess = Excess { nanos, rate: self.rate };
        if nanos <= self.rate.nanos_for(burst.min(self.max_burst)) { Ok(excess) } else { Err(excess) }
    }

    /// Judges a request, and moves the due time in `word` on if the request is admitted.
    #[inline]
    fn charge(self, word: &AtomicU64, clock: impl Fn() -> u64, burst: u32) -> Result<Excess, Excess> {
        loop {
            // The clock is read after the word, which Acquire ensures. In the other order, a thread that was
            // held up in between could take a new due time for one beyond the horizon.
            let due = word.load(Acquire);
            let now = clock();
            let excess = self.judge(due, now, burst)?;
            let next_due = now.saturating_add(excess.nanos).saturating_add(self.rate.interval_nanos);
            if word.compare_exchange(due, next_due, AcqRel, Acquire).is_ok() {
                return Ok(excess);
            }
        }
    }
}

/// A limit on the rate of each key's requests, across all of a zone's processes. Declare one with
/// [`Metrics::rate_limiter`].
pub struct RateLimiter {
    table: Table,
    schedule: Schedule,
    room: Room,
}

impl Metrics {
    /// Declares a limit on the rate of requests. Processes that give the same `name` share the state of its
    /// keys, and should give the same settings.
    ///
    /// `max_burst` is the largest burst that will be passed to [`RateLimiter::charge`]. A key is removed once
    /// it has been idle for as long as `max_burst + 1` requests take at the `rate`. The limiter has room for one
    /// key in every 64 bytes of `size`.
    pub fn rate_limiter(
        &self,
        name: &str,
        size: u64,
        rate: Rate,
        max_burst: u32,
    ) -> Result<RateLimiter, Error> {
        let schedule = Schedule { rate, max_burst };
        let options = TableOptions::default().expire(Some(Duration::from_nanos(schedule.horizon_nanos())));
        let table = self.zone().table(format!("rate limit 1 {name}"), 1, options);
        Ok(RateLimiter {
            table: table.map_err(|_| Error::NoRoom { metric: name.into() })?,
            schedule,
            room: Room::new(self, name, size, RECORD_BYTES)?,
        })
    }
}

impl RateLimiter {
    /// Admits a request of `key` unless it is more than `burst` requests ahead of the rate. Either way, the
    /// result says how far ahead it is. A refused request does not count against the key.
    ///
    /// This reads the clock, and does not allocate or wait.
    #[inline]
    pub fn charge(&self, key: impl AsRef<[u8]>, burst: u32) -> Result<Excess, Excess> {
        let outcome = self.room.write(key.as_ref(), |stored, create| {
            self.table.upsert(stored, create, |words, _| {
                words.first().map(|word| self.schedule.charge(word, monotonic_nanos, burst))
            })
        });
        // A request that cannot be recorded at all is refused.
        outcome
            .flatten()
            .unwrap_or(Err(Excess { nanos: self.schedule.horizon_nanos(), rate: self.schedule.rate }))
    }

    /// Judges a request as [`charge`](RateLimiter::charge) does, and changes nothing. A key that has no record
    /// of its own passes.
    ///
    /// For a request that must pass several limits, check them all before charging any.
    pub fn check(&self, key: impl AsRef<[u8]>, burst: u32) -> Result<Excess, Excess> {
        let read_due = |words: &[AtomicU64]| words.first().map(|word| word.load(Acquire));
        let due = self.room.with_stored_key(key.as_ref(), |stored| self.table.read(stored, read_due));
        self.schedule.judge(due.flatten().unwrap_or(0), monotonic_nanos(), burst)
    }

    /// Takes back a successful [`charge`](RateLimiter::charge), for a request that another limit has then
    /// refused. A key that has no record of its own gets nothing back.
    pub fn refund(&self, key: impl AsRef<[u8]>) {
        let move_back = |due: u64| Some(due.saturating_sub(self.schedule.rate.interval_nanos));
        self.room.with_stored_key(key.as_ref(), |stored| {
            self.table.update(stored, |words| {
                words.first().map(|word| word.fetch_update(AcqRel, Acquire, move_back))
            });
        });
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RateLimiter").field("schedule", &self.schedule).finish_non_exhaustive()
    }
}

/// Reads the clock that all of a host's processes share. Unlike an `Instant`, its time can be stored.
#[inline]
fn monotonic_nanos() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    /// A leaky bucket, which keeps its level in thousandths of a request and the time of its last change.
    struct LeakyBucket {
        requests_per_second: u64,
        state: Option<(u64, u64)>,
    }

    impl LeakyBucket {
        fn charge(&mut self, now_millis: u64, burst: u32) -> Result<u64, u64> {
            let level = self.state.map_or(0, |(level, changed_at)| {
                (level + 1000).saturating_sub(self.requests_per_second * (now_millis - changed_at))
            });
            if level > u64::from(burst) * 1000 {
                return Err(level);
            }
            self.state = Some((level, now_millis));
            Ok(level)
        }
    }

    #[test]
    fn every_answer_is_that_of_a_leaky_bucket() {
        let mut random = fastrand::Rng::with_seed(1);
        let in_thousandths = |excess: Excess| (excess.requests() * 1000.0).round() as u64;
        for requests_per_second in [1, 2, 5, 40, 1000] {
            let schedule = Schedule { rate: Rate::per_second(requests_per_second), max_burst: 5 };
            let word = AtomicU64::new(0);
            let mut bucket = LeakyBucket { requests_per_second: requests_per_second.into(), state: None };
            let mut now_millis = 0;
            for _ in 0..5000 {
                now_millis += random.u64(..=u64::from(1500 / requests_per_second));
                let burst = random.u32(..=5);
                let outcome = schedule.charge(&word, || now_millis * MILLISECOND, burst);
                assert_eq!(
                    outcome.map(in_thousandths).map_err(in_thousandths),
                    bucket.charge(now_millis, burst)
                );
            }
        }
    }

    #[test]
    fn the_wait_is_the_time_that_the_excess_takes_to_fall() {
        let schedule = Schedule { rate: Rate::per_minute(30), max_burst: 9 };
        let excess = schedule.judge(5 * NANOS_PER_SECOND, 0, 9).unwrap();
        assert_eq!(excess.requests(), 2.5);
        assert_eq!([0, 2, 3].map(|requests| excess.time_until(requests).as_secs()), [5, 1, 0]);
    }

    #[test]
    fn a_due_time_from_before_the_host_restarted_is_forgotten() {
        let schedule = Schedule { rate: Rate::per_second(1), max_burst: 0 };
        let word = AtomicU64::new(86_400 * NANOS_PER_SECOND);
        assert!(schedule.charge(&word, || 7, 0).is_ok());
        assert!(schedule.charge(&word, || 7, 0).is_err());
    }

    #[test]
    fn extreme_rates_and_bursts_do_not_overflow() {
        for rate in [Rate::per_minute(0), Rate::per_second(u32::MAX)] {
            let schedule = Schedule { rate, max_burst: u32::MAX };
            assert!(schedule.charge(&AtomicU64::new(u64::MAX), || 1, u32::MAX).is_ok());
        }
    }
}
