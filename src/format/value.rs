//! How each kind of metric lays its value out in a record's words.
//!
//! ```text
//!             always                        and if the series was created to be flushed
//! counter     | whole (u64) | rest (f64) |  | rest flushed | whole flushed |
//! histogram   | sum (f64) | counts |        | sum flushed | counts flushed |
//! summary     | sum (f64) | count |         | last | least | greatest | sum flushed | count flushed |
//! gauge       | value (f64) |
//! in flight   no words: the value is the number of holds on the record
//! event                                     | 1 once flushed |
//! ```
//!
//! A histogram has a count per bound, not cumulative, and one above the last, and then any
//! [native buckets](crate::format::native). Writers never touch
//! what has been flushed. Unless it says otherwise an access is `Relaxed`, as a word means something
//! by itself.

use std::sync::atomic::{AtomicU64, Ordering::*};

use super::kind::Kind;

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
    /// A summary's observations.
    #[non_exhaustive]
    Summary {
        /// Their sum.
        sum: f64,
        /// How many there were.
        count: u64,
    },
}

impl Value {
    pub(crate) fn read(kind: Kind, bounds: usize, words: &[AtomicU64]) -> Value {
        let sum = first_float(words);
        match kind {
            Kind::Counter => Value::Counter(Total::read(words).to_f64()),
            Kind::Gauge | Kind::InFlight | Kind::Event => Value::Gauge(sum),
            Kind::Histogram => Value::Histogram { sum, counts: counts(words).take(bounds + 1).collect() },
            Kind::Summary => Value::Summary { sum, count: counts(words).next().unwrap_or(0) },
        }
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
        let [whole, rest, ..] = words else { return Total::of_whole(0) };
        Total { whole: whole.load(Relaxed), rest: f64::from_bits(rest.load(Relaxed)) }
    }

    #[inline(always)]
    pub(crate) fn add_to(self, words: &[AtomicU64]) {
        match words {
            [whole, ..] if self.rest == 0.0 => drop(whole.fetch_add(self.whole, Relaxed)),
            [_, rest, ..] => add_float(rest, self.rest),
            _ => {}
        }
    }

    pub(crate) fn to_f64(self) -> f64 {
        self.whole as f64 + self.rest
    }
}

/// A gauge's level, or the sum of a histogram or summary.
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

#[inline(always)]
pub(crate) fn summarise(words: &[AtomicU64], value: f64) {
    if let [_, _, last, least, greatest, ..] = words {
        last.store(value.to_bits(), Relaxed);
        for (word, rank) in [(least, OrderedBits::of(-value)), (greatest, OrderedBits::of(value))] {
            if word.load(Relaxed) < rank.0 {
                word.fetch_max(rank.0, Relaxed);
            }
        }
    }
    if let [sum, count, ..] = words {
        add_float(sum, value);
        // Release pairs with the Acquire in `Delta::of`: an observation that is counted is in the rest.
        count.fetch_add(1, Release);
    }
}

/// A finite number as a word that is ordered as the number is, and is above 0.
#[derive(Clone, Copy)]
pub(crate) struct OrderedBits(pub(crate) u64);

impl OrderedBits {
    const SIGN: u64 = 1 << 63;

    #[inline(always)]
    fn of(number: f64) -> OrderedBits {
        let bits = number.to_bits();
        OrderedBits(if bits & OrderedBits::SIGN == 0 { bits | OrderedBits::SIGN } else { !bits })
    }

    /// Minus infinity for a word that is still 0.
    pub(crate) fn to_f64(self) -> f64 {
        match self.0 {
            0 => f64::NEG_INFINITY,
            OrderedBits::SIGN.. => f64::from_bits(self.0 & !OrderedBits::SIGN),
            _ => f64::from_bits(!self.0),
        }
    }
}

/// The words after the sum, each read once. The counts come first.
#[inline]
pub(crate) fn counts(words: &[AtomicU64]) -> impl Iterator<Item = u64> {
    words.iter().skip(1).map(|count| count.load(Relaxed))
}

#[inline(always)]
fn add_float(word: &AtomicU64, amount: f64) {
    let _ = word.fetch_update(Relaxed, Relaxed, |bits| Some((f64::from_bits(bits) + amount).to_bits()));
}
