//! Converts Prometheus's native buckets to the buckets of OTLP's exponential histogram.
//!
//! The two have the same bounds, and differ in two ways. Prometheus numbers a bucket by its upper bound and OTLP
//! by its lower bound, so OTLP's index is one less. And Prometheus lists only the buckets that are in use, while
//! OTLP lists every bucket from the lowest to the highest.

use crate::scrape::model::{BucketSpan, Histogram};

/// The most buckets that are sent for the values of one sign. Two values that are far enough apart would
/// otherwise take hundreds of kilobytes. If a series needs more, neighbouring buckets are merged.
const MAX_BUCKETS: i32 = 4096;

pub(super) struct ExponentialBuckets {
    /// Each power of two is divided into `2^scale` buckets.
    pub(super) scale: i32,
    pub(super) positive: DenseBuckets,
    pub(super) negative: DenseBuckets,
}

/// The counts of consecutive buckets, the first of which has the index `offset`.
#[derive(Debug, Default, PartialEq)]
pub(super) struct DenseBuckets {
    pub(super) offset: i32,
    pub(super) counts: Vec<u64>,
}

/// A bucket that is in use, with its index as OTLP numbers it.
struct UsedBucket {
    index: i32,
    count: u64,
}

impl ExponentialBuckets {
    pub(super) fn from_native(histogram: &Histogram) -> ExponentialBuckets {
        let positive = used_buckets(&histogram.positive_spans, &histogram.positive_deltas);
        let negative = used_buckets(&histogram.negative_spans, &histogram.negative_deltas);
        // Lowering the scale by one merges each pair of buckets, and halves each index.
        let mut halvings = 0;
        while width(&positive, halvings).max(width(&negative, halvings)) > MAX_BUCKETS {
            halvings += 1;
        }
        ExponentialBuckets {
            scale: histogram.schema() - halvings,
            positive: make_dense(&positive, halvings),
            negative: make_dense(&negative, halvings),
        }
    }
}

/// Lists the buckets in `spans`, in the order of their indexes.
fn used_buckets(spans: &[BucketSpan], deltas: &[i64]) -> Vec<UsedBucket> {
    let mut buckets = Vec::with_capacity(deltas.len());
    let mut deltas = deltas.iter();
    let mut native_index = 0;
    let mut count = 0;
    for span in spans {
        native_index += span.offset;
        for delta in deltas.by_ref().take(span.length as usize) {
            count += delta;
            buckets.push(UsedBucket { index: native_index - 1, count: count as u64 });
            native_index += 1;
        }
    }
    buckets
}

/// Returns how many buckets there are from the first of `buckets` to the last, once each index has been halved
/// `halvings` times.
fn width(buckets: &[UsedBucket], halvings: i32) -> i32 {
    match (buckets.first(), buckets.last()) {
        (Some(first), Some(last)) => (last.index >> halvings) - (first.index >> halvings) + 1,
        _ => 0,
    }
}

fn make_dense(buckets: &[UsedBucket], halvings: i32) -> DenseBuckets {
    let offset = buckets.first().map_or(0, |first| first.index >> halvings);
    let mut counts = vec![0; width(buckets, halvings) as usize];
    for bucket in buckets {
        counts[((bucket.index >> halvings) - offset) as usize] += bucket.count;
    }
    DenseBuckets { offset, counts }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(spans: &[(i32, u32)], deltas: &[i64]) -> ExponentialBuckets {
        ExponentialBuckets::from_native(&Histogram {
            schema: Some(8),
            positive_spans: spans.iter().map(|&(offset, length)| BucketSpan { offset, length }).collect(),
            positive_deltas: deltas.to_vec(),
            ..Histogram::default()
        })
    }

    #[test]
    fn indexes_are_one_lower_and_gaps_are_filled() {
        let converted = convert(&[(-1, 2), (2, 1)], &[5, -2, 4]);
        assert_eq!(converted.scale, 8);
        assert_eq!(converted.positive, DenseBuckets { offset: -2, counts: vec![5, 3, 0, 0, 7] });
        assert_eq!(converted.negative, DenseBuckets::default());
    }

    #[test]
    fn values_that_are_far_apart_get_a_lower_scale_and_keep_their_counts() {
        // The native indexes are -3, -2 and 10,000.
        let converted = convert(&[(-3, 2), (10_001, 1)], &[1, 1, 2]);
        assert_eq!(converted.scale, 6);
        let DenseBuckets { offset, counts } = converted.positive;
        assert_eq!((offset, counts.len()), (-1, 2501));
        assert_eq!((counts[0], counts[2500], counts.iter().sum()), (3, 4, 7_u64));
    }
}
