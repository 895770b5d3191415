//! The method by which the CPU time of proxies is compared, finely enough to show a change of 3%.
//!
//! The speed of a virtual machine can change by half within a tenth of a second, as its neighbours come and
//! go. So the proxies take turns at *slices* of work that last about 5 ms, and all meet the same changes of
//! speed. A *round* is as many slices as each proxy needs to serve a set number of requests. It gives one
//! sample of CPU time per request for each proxy. To compare two proxies, their samples from the same round
//! are divided, and the result is the median of those ratios.
//!
//! Two processes of one program can differ by a percent or more for as long as they live. So the rounds are
//! spread over several *launches*, and each launch starts all the servers afresh.

use crate::report::Samples;

/// How many times a benchmark starts its servers and calls [`Slices::run_launch`].
pub const LAUNCHES: usize = 8;

/// The rounds in one launch. The first only warms up, and gives no samples.
pub const ROUNDS_PER_LAUNCH: usize = 9;

/// What a proxy has done and used in some stretch of time.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub requests: usize,
    pub cpu_microseconds: f64,
}

impl Work {
    /// Returns the difference between two running totals.
    pub fn since(self, earlier: Work) -> Work {
        Work {
            requests: self.requests - earlier.requests,
            cpu_microseconds: self.cpu_microseconds - earlier.cpu_microseconds,
        }
    }
}

/// A proxy and its load, which runs only when it is given a slice.
pub trait SlicedLoad {
    /// Runs the load for about 5 ms, and returns the proxy's total work in all the slices so far.
    fn run_slice(&mut self) -> Work;
}

/// Collects the microseconds of CPU time per request for a fixed list of *contenders*, the proxies that are
/// being compared.
pub struct Slices {
    samples: Vec<Samples>,
}

impl Slices {
    pub fn new<'a>(contender_names: impl IntoIterator<Item = &'a str>) -> Slices {
        Slices { samples: contender_names.into_iter().map(|name| Samples::new(name, Vec::new())).collect() }
    }

    /// Runs the rounds of one launch. `contenders` must be in the same order as the names given to `new`.
    pub fn run_launch(&mut self, contenders: &mut [impl SlicedLoad], requests_per_round: usize) {
        let mut totals = vec![Work::default(); contenders.len()];
        for round in 1..=ROUNDS_PER_LAUNCH {
            let totals_before = totals.clone();
            while let Some(index) = furthest_behind(&totals, round * requests_per_round) {
                totals[index] = contenders[index].run_slice();
            }

            let is_warm_up = round == 1;
            if is_warm_up {
                continue;
            }
            for (index, samples) in self.samples.iter_mut().enumerate() {
                let work = totals[index].since(totals_before[index]);
                samples.values.push(work.cpu_microseconds / work.requests as f64);
            }
        }
    }

    /// Returns each contender's samples, in the same order as the names given to `new`.
    pub fn into_samples(self) -> Vec<Samples> {
        self.samples
    }
}

/// Returns the index of the contender that has served the fewest requests, or `None` if all have reached
/// `goal`. Giving that contender the next slice spreads every contender's work over the whole round.
fn furthest_behind(totals: &[Work], goal: usize) -> Option<usize> {
    let unfinished = (0..totals.len()).filter(|&index| totals[index].requests < goal);
    unfinished.min_by_key(|&index| totals[index].requests)
}
