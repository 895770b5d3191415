//! Working out what a series has gained since it was last flushed.
//!
//! A series' record is a list of *words*, which are 64-bit atomics. It starts with the *live value*, which
//! writers add to, and ends with the *flushed words*: a copy of the value as of the last flush, which only
//! the flush touches. The gain is the difference between the two: a counter at 7 whose copy is 3 has
//! gained 4. Taking the gain updates only the copy, so scrapes still see the running total.
//!
//! A summary's flushed words start with three more, which writers update: its last, lowest and highest
//! values. [`crate::format::value`] has the layout for each kind of metric, and [`crate::format::meter`] the
//! layouts for usage.
//!
//! A *checkpoint* is the step of a flush that moves the series' changes into the *journal*, the zone's queue
//! of changes that wait for the store. While it appends a series' change, it sets `COMMIT_BIT`, the top bit
//! of the record's last word, so that the next reader can finish the append after a crash.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use shmeter_shm::Entry;
use smallvec::SmallVec;
use uuid::Uuid;

use super::change::Delta;
use super::journal::COMMIT_BIT;
use crate::Kind;
use crate::format::meter::Meter;
use crate::format::shape::Shape;
use crate::format::value::OrderedBits;
use crate::metrics::labels::label_values;
use crate::store::SummaryStats;

/// New values for the last words of a record. Those of most histograms fit without an allocation.
pub(super) type FlushedWords = SmallVec<[u64; 32]>;

/// What a series has gained, and how to record in the series that the gain has been taken.
#[derive(Debug, PartialEq)]
pub(super) struct Gain {
    pub(super) delta: Delta,
    /// What the last words of the record must become when `delta` goes into the journal.
    pub(super) flushed: FlushedWords,
}

/// The gain of a series of usage.
pub(super) struct UsageGain {
    pub(super) tenant: String,
    pub(super) gain: Gain,
}

/// Returns what the counter, histogram or summary whose record is `words` has gained.
///
/// Returns `None` if it has gained nothing. That is also the answer for a series that was created before its
/// metric got a `flush` setting, since such a series has no flushed words to compare with.
pub(super) fn series_gain(shape: &Shape, words: &[AtomicU64]) -> Option<Gain> {
    let (live, flushed) = words.split_at_checked(shape.words())?;
    if flushed.len() != shape.flush_words() {
        return None;
    }
    match shape.kind {
        Kind::Counter => counter_gain(live, flushed),
        Kind::Histogram => histogram_gain(live, flushed),
        Kind::Summary => summary_gain(live, flushed),
        Kind::Gauge | Kind::InFlight | Kind::Event => None,
    }
}

fn counter_gain(live: &[AtomicU64], flushed: &[AtomicU64]) -> Option<Gain> {
    // `whole` is the integer sum of the whole amounts that fit in 32 bits. `rest` is the float sum of the
    // other amounts.
    let [whole, rest] = live else { return None };
    // The flushed copies are in reverse order so that the record ends with an integer, which has room for
    // `COMMIT_BIT`.
    let [flushed_rest, flushed_whole] = flushed else { return None };
    let whole = whole.load(Relaxed);
    let rest = rest.load(Relaxed);

    let whole_gain = count_since(whole, flushed_whole);
    let rest_gain = sum_since(rest, flushed_rest);
    if whole_gain == 0 && rest_gain.is_none() {
        return None;
    }
    Some(Gain {
        delta: Delta::Counter { whole: whole_gain, rest: rest_gain },
        flushed: FlushedWords::from_slice(&[rest, whole]),
    })
}

fn histogram_gain(live: &[AtomicU64], flushed: &[AtomicU64]) -> Option<Gain> {
    let (flushed_sum, flushed_counts) = flushed.split_first()?;
    // Any live words beyond these are the buckets of a Prometheus native histogram, which are not flushed.
    let snapshot = read_histogram(live.get(..flushed.len())?);
    let (&sum, counts) = snapshot.split_first()?;

    let count_gains = counts.iter().zip(flushed_counts).map(|(&count, flushed)| count_since(count, flushed));
    let sum_gain = sum_since(sum, flushed_sum);
    // Observations of zero change a count but not the sum.
    if sum_gain.is_none() && count_gains.clone().all(|gain| gain == 0) {
        return None;
    }
    let delta = Delta::Histogram { sum: sum_gain.unwrap_or(0.0), counts: count_gains.collect() };
    Some(Gain { delta, flushed: snapshot })
}

/// Copies a histogram's sum and counts.
///
/// An observation that is made after the sum has been read, and before its bucket has, would be in the counts
/// but not in the sum. Its two parts could then go in different windows. So the words are read again if the sum
/// has changed meanwhile, though only a few times, since a busy series may never hold still.
fn read_histogram(words: &[AtomicU64]) -> FlushedWords {
    const MAX_READS: usize = 4;
    let mut snapshot = FlushedWords::new();
    for _ in 0..MAX_READS {
        snapshot.clear();
        // Acquire keeps these loads, and the second load of the sum, in this order.
        snapshot.extend(words.iter().map(|word| word.load(Acquire)));
        let sum_afterwards = words.first().map(|sum| sum.load(Relaxed));
        if snapshot.first().copied() == sum_afterwards {
            break;
        }
    }
    snapshot
}

fn summary_gain(live: &[AtomicU64], flushed: &[AtomicU64]) -> Option<Gain> {
    let [sum, count] = live else { return None };
    // Writers keep the first three of these up to date. The minimum is stored negated, so that writers
    // can use `fetch_max` for both extremes.
    let [last, negated_min, max, flushed_sum, flushed_count] = flushed else { return None };
    // Acquire pairs with the Release with which a writer raises the count, after it has written the other
    // words. So each observation that is counted here is also in those words.
    let count = count.load(Acquire);
    let sum = sum.load(Relaxed);

    let count_gain = count_since(count, flushed_count);
    if count_gain == 0 {
        return None;
    }
    let last = f64::from_bits(last.load(Relaxed));
    let min = -OrderedBits(negated_min.load(Relaxed)).to_f64();
    let max = OrderedBits(max.load(Relaxed)).to_f64();
    // A writer updates the extremes before the count. If the previous checkpoint ran between the two, it took
    // and reset that observation's extremes, and the observation is counted only now. If no other has
    // followed, the extremes hold no value, and including `last` keeps them finite.
    let stats = SummaryStats {
        last,
        min: min.min(last),
        max: max.max(last),
        sum: sum_since(sum, flushed_sum).unwrap_or(0.0),
        count: count_gain,
    };
    Some(Gain { delta: Delta::Summary(stats), flushed: FlushedWords::from_slice(&[sum, count]) })
}

/// Resets a summary's minimum and maximum after `taken` has been taken from its record, so that the
/// next window has extremes of its own. Does nothing for any other kind of metric.
pub(super) fn reset_extremes(taken: &Delta, words: &[AtomicU64]) {
    let Delta::Summary(stats) = taken else { return };
    let [_sum, _count, _last, negated_min, max, ..] = words else { return };
    reset_unless_exceeded(negated_min, -stats.min);
    reset_unless_exceeded(max, stats.max);
}

fn reset_unless_exceeded(extreme: &AtomicU64, taken: f64) {
    // A greater value comes from an observation that has not been taken yet, so it must stay. `fetch_update`
    // then returns an `Err`, which is no failure. The bits 0 mean "no value yet".
    let _ = extreme.fetch_update(Relaxed, Relaxed, |bits| (OrderedBits(bits).to_f64() <= taken).then_some(0));
}

/// Returns the event that `entry` holds, unless it has been flushed.
///
/// An event's key is its fields and then its id. Its one word is 0 until it is flushed, and then 1.
pub(super) fn event_gain(entry: Entry<'_>) -> Option<Gain> {
    let is_flushed = entry.value().first()?.load(Relaxed) != 0;
    if is_flushed {
        return None;
    }
    let id_bytes = entry.key().last()?.to_vec();
    let Ok(id) = Uuid::from_slice(&id_bytes) else { return None };
    Some(Gain { delta: Delta::Event(id), flushed: FlushedWords::from_slice(&[1]) })
}

/// Returns what has not been flushed of a series of usage, which is keyed by tenant and resource.
pub(super) fn usage_gain(meter: &Meter, entry: Entry<'_>) -> Option<UsageGain> {
    let words = entry.value();
    // For a flow the count is its total. For a stock it is how often an amount has been reported.
    let [.., count, flushed_count] = words else { return None };
    // Acquire pairs with the Release in `Stock::report`, so the stock's amount, in the first word, is as new
    // as the count of reports.
    let count = count.load(Acquire);
    let count_gain = count_since(count, flushed_count);
    if count_gain == 0 {
        return None;
    }
    let mut names = label_values(entry);
    let tenant = names.next()?;
    let resource = names.next()?;
    let delta = match meter {
        Meter::Flow(name) => Delta::Flow { resource, meter: name.clone(), amount: count_gain },
        Meter::Stock(name) => Delta::Stock { resource, meter: name.clone(), amount: words[0].load(Relaxed) },
        // Marks are the application's requests to measure a resource's stocks again, and have no amount.
        Meter::Marks => return None,
    };
    Some(UsageGain { tenant, gain: Gain { delta, flushed: FlushedWords::from_slice(&[count]) } })
}

/// Returns how far `count` is ahead of its flushed word. The difference is taken modulo 2^63, because
/// the journal uses the top bit of that word.
fn count_since(count: u64, flushed: &AtomicU64) -> u64 {
    count.wrapping_sub(flushed.load(Relaxed)) & !COMMIT_BIT
}

/// Returns how far the float with these `bits` is ahead of its flushed word, or `None` if it is unchanged.
fn sum_since(bits: u64, flushed: &AtomicU64) -> Option<f64> {
    let flushed_bits = flushed.load(Relaxed);
    // Subtracting first would give NaN for a sum that has overflowed to infinity, and so find a change
    // at every checkpoint.
    if bits == flushed_bits {
        return None;
    }
    Some(f64::from_bits(bits) - f64::from_bits(flushed_bits))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(kind: Kind) -> Shape {
        let bounds = if kind == Kind::Histogram { vec!["1".into()] } else { Vec::new() };
        Shape { name: "m".into(), kind, labels: Vec::new(), bounds, native: None }
    }

    fn delta_of<const N: usize>(kind: Kind, words: [u64; N]) -> Option<Delta> {
        series_gain(&shape(kind), &words.map(AtomicU64::new)).map(|gain| gain.delta)
    }

    #[test]
    fn a_counter_gains_the_difference_in_each_of_its_words() {
        // The words are `whole`, `rest`, the flushed `rest` and the flushed `whole`.
        let words = [7, 2.5_f64.to_bits(), 1_f64.to_bits(), 3].map(AtomicU64::new);
        let gain = series_gain(&shape(Kind::Counter), &words).unwrap();
        assert_eq!(gain.delta, Delta::Counter { whole: 4, rest: Some(1.5) });
        assert_eq!(gain.flushed[..], [2.5_f64.to_bits(), 7]);
    }

    #[test]
    fn an_unchanged_counter_gains_nothing_even_at_infinity() {
        let infinity = f64::INFINITY.to_bits();
        assert_eq!(delta_of(Kind::Counter, [7, infinity, infinity, 7]), None);
    }

    #[test]
    fn a_count_that_wraps_around_still_gives_its_gain() {
        let flushed = COMMIT_BIT - 1;
        assert_eq!(
            delta_of(Kind::Counter, [1, 0, 0, flushed]),
            Some(Delta::Counter { whole: 2, rest: None })
        );
    }

    #[test]
    fn a_series_without_flushed_words_gains_nothing() {
        assert_eq!(delta_of(Kind::Counter, [7, 0]), None);
    }

    #[test]
    fn a_histogram_gains_an_observation_of_zero() {
        let sum = 9_f64.to_bits();
        let expected = Delta::Histogram { sum: 0.0, counts: vec![1, 0] };
        // The words are the sum and two bucket counts, and then the flushed copies of those three.
        assert_eq!(delta_of(Kind::Histogram, [sum, 3, 4, sum, 2, 4]), Some(expected));
        assert_eq!(delta_of(Kind::Histogram, [sum, 3, 4, sum, 3, 4]), None);
    }

    #[test]
    fn a_summary_whose_extremes_were_reset_takes_them_from_its_last_observation() {
        let five = 5_f64.to_bits();
        let expected = Delta::Summary(SummaryStats::from(5.0));
        // The words are the sum, the count, the last value, two reset extremes, and the flushed sum and
        // count.
        assert_eq!(delta_of(Kind::Summary, [five, 1, five, 0, 0, 0, 0]), Some(expected));
    }
}
