//! The measurements of one contender in a benchmark, and the statistics that summarise them.
//!
//! A *contender* is one of the implementations that a benchmark compares, and its *peers* are the others. A
//! *round* measures each contender once.
//!
//! The benchmarks run on virtual machines whose speed drifts and sometimes stalls. So a result is a
//! median, which ignores stalls, and contenders are compared round by round, which cancels drift.

use serde::{Deserialize, Serialize};

/// With at least this many samples, a result is shown with a confidence interval instead of its range.
/// The formula for the interval is an approximation that needs about this many.
const MIN_SAMPLES_FOR_INTERVAL: usize = 30;

/// 95% of a normal distribution lies within this many standard deviations of its mean.
const Z_SCORE_95: f64 = 1.96;

/// One measurement from each round, for one contender.
#[derive(Clone, Serialize, Deserialize)]
pub struct Samples {
    /// The name of the contender.
    pub name: String,
    /// The measurements, in the order of the rounds.
    pub values: Vec<f64>,
}

impl Samples {
    pub fn new(name: &str, values: Vec<f64>) -> Samples {
        Samples { name: name.into(), values }
    }

    /// Returns the middle value, or the higher of the two middle values.
    pub fn median(&self) -> f64 {
        self.sorted()[self.values.len() / 2]
    }

    /// Divides each value by the value that `peer` had in the same round.
    pub fn ratios_to(&self, peer: &Samples) -> Samples {
        let pairs = self.values.iter().zip(&peer.values);
        Samples::new(&peer.name, pairs.map(|(ours, theirs)| ours / theirs).collect())
    }

    /// Returns the peer whose values are lowest, judged round by round against these samples. That is the
    /// peer to which these samples have the highest median ratio.
    pub fn cheapest_peer<'a>(&self, peers: &'a [Samples]) -> Option<&'a Samples> {
        let ratio_to = |peer: &Samples| self.ratios_to(peer).median();
        peers.iter().max_by(|first, second| ratio_to(first).total_cmp(&ratio_to(second)))
    }

    /// Formats the median and its uncertainty: `1.32 (95%: 1.30 to 1.34)` for many samples, and the lowest
    /// and highest value, as in `0.85 (0.84 to 0.88)`, for a few.
    pub fn summary(&self) -> String {
        let sorted = self.sorted();
        let count = sorted.len();
        let (label, skipped_at_each_end) = if count >= MIN_SAMPLES_FOR_INTERVAL {
            ("95%: ", samples_outside_interval(count))
        } else {
            ("", 0)
        };
        let median = format_number(self.median());
        let low = format_number(sorted[skipped_at_each_end]);
        let high = format_number(sorted[count - 1 - skipped_at_each_end]);
        format!("{median} ({label}{low} to {high})")
    }

    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.values.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }
}

/// Returns how many of `count` sorted samples lie below the 95% confidence interval of their median. As
/// many lie above it.
///
/// Each sample falls below the true median with a chance of one half, whatever the shape of the noise. So
/// the number that do is binomial, with a mean of `count / 2` and a standard deviation of `√count / 2`.
fn samples_outside_interval(count: usize) -> usize {
    let mean = count as f64 / 2.0;
    let standard_deviation = (count as f64).sqrt() / 2.0;
    let rank_of_lower_bound = (mean - Z_SCORE_95 * standard_deviation).floor() as usize;
    // Ranks count from 1, and the sample at this rank is itself inside the interval.
    rank_of_lower_bound - 1
}

/// Formats a number with about three significant digits: `1.23`, `12.3` or `123`.
pub fn format_number(number: f64) -> String {
    let decimals = match number.abs() {
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{number:.decimals$}")
}
