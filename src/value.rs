//! How each kind of metric lays its value out in a record's words.
//!
//! ```text
//! counter     | whole (u64) | rest (f64) |
//! gauge       | value (f64) |
//! in flight   no words: the value is the number of holds on the record
//! histogram   | sum (f64) | one count per bound, not cumulative | count above the last bound |
//! ```
//!
//! Every access is `Relaxed`: a word means something by itself, and publishes no other.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Kind;

/// A series' value.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A counter's total.
    Counter(f64),
    /// A gauge's level.
    Gauge(f64),
    /// A histogram's observations.
    #[non_exhaustive]
    Histogram {
        /// Their sum.
        sum: f64,
        /// How many fell in each bucket, not cumulative. The last bucket has no upper bound.
        counts: Vec<u64>,
    },
}

impl Value {
    pub(crate) fn read(kind: Kind, words: &[AtomicU64]) -> Value {
        match kind {
            Kind::Counter => Value::Counter(Total::read(words).to_f64()),
            Kind::Gauge | Kind::InFlight => Value::Gauge(first_float(words)),
            Kind::Histogram => Value::Histogram { sum: first_float(words), counts: counts(words).collect() },
        }
    }
}

pub(crate) fn word_count(kind: Kind, bounds: usize) -> usize {
    match kind {
        Kind::Counter => 2,
        Kind::Gauge => 1,
        Kind::InFlight => 0,
        Kind::Histogram => bounds + 2,
    }
}

/// What a counter holds, or is to add.
#[derive(Clone, Copy)]
pub(crate) struct Total {
    pub(crate) whole: u64,
    pub(crate) rest: f64,
}

impl Total {
    /// Only amounts that fit 32 bits count as whole, so that no handful of them can wrap the word.
    #[inline(always)]
    pub(crate) fn of_whole(amount: u64) -> Total {
        match u32::try_from(amount) {
            Ok(_) => Total { whole: amount, rest: 0.0 },
            Err(_) => Total { whole: 0, rest: amount as f64 },
        }
    }

    /// `None` unless `amount` is finite and not negative.
    #[inline(always)]
    pub(crate) fn of_float(amount: f64) -> Option<Total> {
        let whole = amount as u32;
        if f64::from(whole) == amount {
            return Some(Total { whole: whole.into(), rest: 0.0 });
        }
        (amount > 0.0 && amount.is_finite()).then_some(Total { whole: 0, rest: amount })
    }

    #[inline]
    pub(crate) fn read(words: &[AtomicU64]) -> Total {
        let [whole, rest] = words else { return Total::of_whole(0) };
        Total { whole: whole.load(Relaxed), rest: f64::from_bits(rest.load(Relaxed)) }
    }

    #[inline(always)]
    pub(crate) fn add_to(self, words: &[AtomicU64]) {
        match words {
            [whole, ..] if self.rest == 0.0 => drop(whole.fetch_add(self.whole, Relaxed)),
            [_, rest] => add_float(rest, self.rest),
            _ => {}
        }
    }

    pub(crate) fn to_f64(self) -> f64 {
        self.whole as f64 + self.rest
    }
}

/// A gauge's level, or a histogram's sum.
#[inline]
pub(crate) fn first_float(words: &[AtomicU64]) -> f64 {
    words.first().map_or(0.0, |word| f64::from_bits(word.load(Relaxed)))
}

#[inline(always)]
pub(crate) fn set_level(words: &[AtomicU64], level: f64) {
    if let Some(word) = words.first() {
        word.store(level.to_bits(), Relaxed);
    }
}

#[inline(always)]
pub(crate) fn add_level(words: &[AtomicU64], change: f64) {
    if let Some(word) = words.first() {
        add_float(word, change);
    }
}

#[inline(always)]
pub(crate) fn observe(words: &[AtomicU64], bucket: usize, value: f64) {
    if let (Some(sum), Some(count)) = (words.first(), words.get(1 + bucket)) {
        count.fetch_add(1, Relaxed);
        add_float(sum, value);
    }
}

/// A histogram's counts, each read once.
#[inline]
pub(crate) fn counts(words: &[AtomicU64]) -> impl Iterator<Item = u64> {
    words.iter().skip(1).map(|count| count.load(Relaxed))
}

#[inline(always)]
fn add_float(word: &AtomicU64, amount: f64) {
    let _ = word.fetch_update(Relaxed, Relaxed, |bits| Some((f64::from_bits(bits) + amount).to_bits()));
}
