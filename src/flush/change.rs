//! What the journal holds, in postcard's wire format. This is part of the zone's format.

use std::sync::atomic::{AtomicU64, Ordering::*};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use uuid::Uuid;

use super::journal::ADVANCING;
use crate::Kind;
use crate::format::shape::Shape;
use crate::format::store_schema::Fingerprint;
use crate::format::value::OrderedBits;
use crate::store::{Millis, SummaryStats};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Change {
    pub(crate) metric: Fingerprint,
    /// A time in the window that it belongs to.
    pub(crate) at: Millis,
    /// Its series' key in the store.
    pub(crate) key: String,
    pub(crate) delta: Delta,
}

// The order of the variants is part of the format.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Delta {
    /// A counter's gain: whole, and the rest if there is any.
    Total(u64, Option<f64>),
    /// A histogram's: the sum, and a count per bucket.
    Buckets(f64, Vec<u64>),
    Fold(SummaryStats),
    Level(f64),
    /// A gauge's series has been deleted.
    Ended,
    /// A gauge is flushed no more, under the instance that is the key.
    AllEnded,
    Event(Uuid),
    /// These two are for the ledger, and their key is a tenant.
    Flow {
        resource: String,
        meter: String,
        amount: u64,
    },
    Stock {
        resource: String,
        meter: String,
        amount: u64,
    },
}

/// What the last words of a record become once its gain is in the journal.
pub(crate) type Flushed = SmallVec<[u64; 32]>;

impl Delta {
    /// What a counter, histogram or summary has gained, if anything, and if it can tell.
    pub(crate) fn of(shape: &Shape, words: &[AtomicU64]) -> Option<(Delta, Flushed)> {
        let (live, tail) = words.split_at_checked(shape.words())?;
        if tail.len() != shape.flush_words() {
            return None;
        }
        let load = |word: &AtomicU64| word.load(Relaxed);
        match (shape.kind, live, tail) {
            (Kind::Counter, [whole, rest], [old_rest, old_whole]) => {
                let (whole, rest) = (load(whole), load(rest));
                let (gain, more) = (counted(whole, old_whole), summed(rest, old_rest));
                (gain > 0 || more.is_some()).then(|| (Delta::Total(gain, more), [rest, whole][..].into()))
            }
            (Kind::Histogram, _, [old_sum, old_counts @ ..]) => {
                let now: Flushed = live.iter().take(tail.len()).map(load).collect();
                let (&sum, counts) = now.split_first()?;
                let gains = || counts.iter().zip(old_counts).map(|(&count, old)| counted(count, old));
                let sum = summed(sum, old_sum).or_else(|| gains().any(|gain| gain > 0).then_some(0.0))?;
                Some((Delta::Buckets(sum, gains().collect()), now))
            }
            (Kind::Summary, [sum, count], [last, least, greatest, old_sum, old_count]) => {
                // Acquire pairs with the Release in `summarise`.
                let (total, sum) = (count.load(Acquire), load(sum));
                let count = Some(counted(total, old_count)).filter(|&count| count > 0)?;
                let last = f64::from_bits(load(last));
                // An observation that straddled the last cut may have left its extremes there.
                let (min, max) = (
                    (-OrderedBits(load(least)).to_f64()).min(last),
                    OrderedBits(load(greatest)).to_f64().max(last),
                );
                let fold = SummaryStats { last, min, max, sum: summed(sum, old_sum).unwrap_or(0.0), count };
                Some((Delta::Fold(fold), [sum, total][..].into()))
            }
            _ => None,
        }
    }

    /// Starts a summary's extremes afresh once they are flushed, unless they have been outdone since.
    pub(crate) fn clear_extremes(&self, words: &[AtomicU64]) {
        if let (Delta::Fold(fold), [_, _, _, least, greatest, ..]) = (self, words) {
            for (word, flushed) in [(least, -fold.min), (greatest, fold.max)] {
                let _ = word.fetch_update(Relaxed, Relaxed, |rank| {
                    (OrderedBits(rank).to_f64() <= flushed).then_some(0)
                });
            }
        }
    }
}

pub(crate) fn counted(count: u64, flushed: &AtomicU64) -> u64 {
    count.wrapping_sub(flushed.load(Relaxed)) & !ADVANCING
}

/// Comparing bits keeps a sum that has overflowed from changing at every cut.
fn summed(bits: u64, flushed: &AtomicU64) -> Option<f64> {
    let flushed = flushed.load(Relaxed);
    (bits != flushed).then(|| f64::from_bits(bits) - f64::from_bits(flushed))
}
