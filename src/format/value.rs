//! How each kind of metric stores a series' value, and the atomic operations that read and write it.
//!
//! A series is one record in the zone, and its value is an array of atomic 64-bit words. If the metric had
//! the `flush` setting when the series was created, the record has more words at its end, which are called
//! its *flush words*.
//!
//! ```text
//!            every series                         flush words
//! counter    | whole (u64) | remainder (f64) |    | flushed remainder | flushed whole |
//! histogram  | sum (f64) | bucket counts ... |    | flushed sum | flushed bucket counts ... |
//! summary    | sum (f64) | count |                | last | min | max | flushed sum | flushed count |
//! gauge      | value (f64) |
//! event                                           | 1 once it has been flushed |
//! ```
//!
//! - A word marked "flushed" is a copy of another word as of the last flush, so the difference is what
//!   has yet to be flushed. Writers never touch these words.
//! - A histogram has a count for each bound and one for `+Inf`. The counts are not cumulative. Any
//!   [native buckets](super::native) follow them, before the flush words.
//! - An in-flight gauge has no words. A process takes a *hold* on the record for each thing in flight, such
//!   as an open request, and the value is the number of holds. The zone counts each process's holds
//!   separately, so that a dead process's requests stop counting.
//!
//! Each word can be interpreted without the others, so accesses are `Relaxed` unless a comment says
//! otherwise.
//!
//! The zone is a file that may be damaged, so every function here accepts a record that is too short.
//! It then reads zeros or writes nothing, and does not panic.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::kind::Kind;

/// The value of one series.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A counter's total.
    Counter(f64),
    /// A gauge's current value.
    Gauge(f64),
    /// A histogram's observations.
    #[non_exhaustive]
    Histogram {
        /// The sum of the observed values.
        sum: f64,
        /// How many values fell in each bucket. The counts are not cumulative, and the last is that of
        /// the `+Inf` bucket.
        counts: Vec<u64>,
    },
    /// A summary's observations.
    #[non_exhaustive]
    Summary {
        /// The sum of the observed values.
        sum: f64,
        /// How many values were observed.
        count: u64,
    },
}

impl Value {
    /// Reads a series of a metric of `kind`. `bound_count` is a histogram's number of finite bounds.
    ///
    /// An in-flight gauge reads as 0, because its value is not in its words.
    pub(crate) fn read(kind: Kind, bound_count: usize, words: &[AtomicU64]) -> Value {
        match kind {
            Kind::Counter => Value::Counter(CounterValue::read(words).to_f64()),
            Kind::Gauge | Kind::InFlight | Kind::Event => Value::Gauge(first_float(words)),
            Kind::Histogram => Value::Histogram {
                sum: first_float(words),
                counts: bucket_counts(words).take(bound_count + 1).collect(),
            },
            Kind::Summary => Value::Summary { sum: first_float(words), count: summary_count(words) },
        }
    }
}

/// A counter's total, or an amount to add to a counter. Its value is the sum of its two parts.
///
/// There are two parts because most increments are small whole numbers, which take a single atomic add.
/// Adding a float takes a compare-and-swap loop.
#[derive(Clone, Copy)]
pub(crate) struct CounterValue {
    /// The sum of the amounts that were whole numbers and fit in 32 bits. Larger amounts are kept out,
    /// so that a handful of them cannot make this word wrap around.
    pub(crate) whole: u64,
    /// The sum of all the other amounts.
    pub(crate) remainder: f64,
}

impl CounterValue {
    /// Returns `amount` in the form in which it is added to a counter.
    #[inline(always)]
    pub(crate) fn from_u64(amount: u64) -> CounterValue {
        if amount <= u64::from(u32::MAX) {
            CounterValue { whole: amount, remainder: 0.0 }
        } else {
            CounterValue { whole: 0, remainder: amount as f64 }
        }
    }

    /// Like [`CounterValue::from_u64`], but returns `None` if `amount` is negative or not finite.
    #[inline(always)]
    pub(crate) fn from_f64(amount: f64) -> Option<CounterValue> {
        let truncated = amount as u32;
        if f64::from(truncated) == amount {
            return Some(CounterValue { whole: u64::from(truncated), remainder: 0.0 });
        }
        let is_valid = amount > 0.0 && amount.is_finite();
        is_valid.then_some(CounterValue { whole: 0, remainder: amount })
    }

    /// Reads the total of a counter's series.
    #[inline]
    pub(crate) fn read(words: &[AtomicU64]) -> CounterValue {
        let [whole, remainder, ..] = words else {
            return CounterValue::from_u64(0);
        };
        CounterValue { whole: whole.load(Relaxed), remainder: f64::from_bits(remainder.load(Relaxed)) }
    }

    /// Adds this amount to a counter's series. The amount must come from [`CounterValue::from_u64`] or
    /// [`CounterValue::from_f64`], which leave one of the two parts at zero.
    #[inline(always)]
    pub(crate) fn add_to(self, words: &[AtomicU64]) {
        match words {
            [whole, ..] if self.remainder == 0.0 => {
                whole.fetch_add(self.whole, Relaxed);
            }
            [_, remainder, ..] => add_float(remainder, self.remainder),
            _ => {}
        }
    }

    pub(crate) fn to_f64(self) -> f64 {
        self.whole as f64 + self.remainder
    }
}

/// Reads a series' first word as a float: the value of a gauge, or the sum of a histogram or a summary.
#[inline]
pub(crate) fn first_float(words: &[AtomicU64]) -> f64 {
    words.first().map_or(0.0, |word| f64::from_bits(word.load(Relaxed)))
}

/// Reads the words after a histogram's sum, each one once. The bucket counts come first, and the caller
/// must stop after those, because native buckets and flush words may follow.
#[inline]
pub(crate) fn bucket_counts(words: &[AtomicU64]) -> impl Iterator<Item = u64> {
    words.iter().skip(1).map(|count| count.load(Relaxed))
}

/// Reads how many values a summary's series has observed.
#[inline]
pub(crate) fn summary_count(words: &[AtomicU64]) -> u64 {
    words.get(1).map_or(0, |count| count.load(Relaxed))
}

/// Replaces the value of a gauge's series.
#[inline(always)]
pub(crate) fn set_gauge(words: &[AtomicU64], value: f64) {
    if let Some(word) = words.first() {
        word.store(value.to_bits(), Relaxed);
    }
}

/// Adds `change`, which may be negative, to a gauge's series.
#[inline(always)]
pub(crate) fn add_to_gauge(words: &[AtomicU64], change: f64) {
    if let Some(word) = words.first() {
        add_float(word, change);
    }
}

/// Counts `value` in the bucket with the index `bucket` of a histogram's series, and adds it to the sum.
#[inline(always)]
pub(crate) fn observe_in_histogram(words: &[AtomicU64], bucket: usize, value: f64) {
    if let Some(sum) = words.first()
        && let Some(count) = words.get(1 + bucket)
    {
        count.fetch_add(1, Relaxed);
        add_float(sum, value);
    }
}

/// Records `value` in a summary's series.
#[inline(always)]
pub(crate) fn observe_in_summary(words: &[AtomicU64], value: f64) {
    // Only a series with flush words has `last`, `min` and `max`.
    if let [_sum, _count, last, min, max, ..] = words {
        last.store(value.to_bits(), Relaxed);
        // The minimum is stored negated, so that `store_if_greater` maintains both words, and both can start
        // at 0, which in `OrderedBits` means "no value yet".
        OrderedBits::from_f64(-value).store_if_greater(min);
        OrderedBits::from_f64(value).store_if_greater(max);
    }
    if let [sum, count, ..] = words {
        add_float(sum, value);
        // This Release pairs with the flush's Acquire load of the count. If the flush sees an observation in
        // the count, it also sees that observation in the sum, `last`, `min` and `max`.
        count.fetch_add(1, Release);
    }
}

/// A finite float, encoded so that comparing the words as integers orders them as the floats are ordered.
/// That lets `fetch_max` maintain a maximum. No finite float encodes to 0, so 0 means "no value yet".
#[derive(Clone, Copy)]
pub(crate) struct OrderedBits(pub(crate) u64);

impl OrderedBits {
    const SIGN_BIT: u64 = 1 << 63;

    #[inline(always)]
    fn from_f64(number: f64) -> OrderedBits {
        let bits = number.to_bits();
        if bits & OrderedBits::SIGN_BIT == 0 {
            // Setting the top bit puts the positive numbers above all the negative ones.
            OrderedBits(bits | OrderedBits::SIGN_BIT)
        } else {
            // The bits of a negative float grow as the number falls, so they are inverted.
            OrderedBits(!bits)
        }
    }

    /// Decodes the float. A word that has no value yet gives minus infinity.
    pub(crate) fn to_f64(self) -> f64 {
        match self.0 {
            0 => f64::NEG_INFINITY,
            OrderedBits::SIGN_BIT.. => f64::from_bits(self.0 & !OrderedBits::SIGN_BIT),
            _ => f64::from_bits(!self.0),
        }
    }

    #[inline(always)]
    fn store_if_greater(self, word: &AtomicU64) {
        // Most values are no new extreme, and a load is much cheaper than an atomic update.
        if word.load(Relaxed) < self.0 {
            word.fetch_max(self.0, Relaxed);
        }
    }
}

/// Atomically adds `amount` to the float whose bits are in `word`.
#[inline(always)]
fn add_float(word: &AtomicU64, amount: f64) {
    // The update cannot fail, because the closure never returns `None`.
    let _ = word.fetch_update(Relaxed, Relaxed, |bits| {
        let sum = f64::from_bits(bits) + amount;
        Some(sum.to_bits())
    });
}
