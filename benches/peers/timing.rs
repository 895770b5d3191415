//! The timers of the benchmarks that compare the `shmeter` crate with other metrics crates.

use std::hint::black_box;
use std::time::{Duration, Instant};

/// How many writes one measurement covers.
const WRITES_PER_MEASUREMENT: usize = 1_000_000;

/// Times writes, and keeps count of them so that a benchmark can check the metric's total afterwards.
#[derive(Default)]
pub struct WriteTimer {
    writes: u64,
}

impl WriteTimer {
    /// Calls `write` on each of `inputs`, again and again until it has made at least a million calls, and
    /// returns the nanoseconds per call.
    // A write takes a few nanoseconds, so the loop is inlined to keep a function call out of the timing.
    #[inline(always)]
    pub fn nanoseconds_per_write<T>(&mut self, inputs: &[T], mut write: impl FnMut(&T)) -> f64 {
        let laps = WRITES_PER_MEASUREMENT.div_ceil(inputs.len());
        let began = Instant::now();
        for _ in 0..laps {
            for input in inputs {
                write(black_box(input));
            }
        }
        let elapsed = began.elapsed();

        let writes = laps * inputs.len();
        self.writes += writes as u64;
        elapsed.as_nanos() as f64 / writes as f64
    }

    /// Returns the number of writes that this timer has timed in all.
    pub fn writes(&self) -> u64 {
        self.writes
    }
}

/// Runs `work`, and returns how many milliseconds it took.
pub fn time_in_milliseconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    milliseconds(began.elapsed())
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
