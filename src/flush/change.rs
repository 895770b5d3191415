//! The entries of the journal, which is the queue of what waits to be sent to the store.
//!
//! A change is stored in postcard's wire format. The journal is in the zone, so after an upgrade the new
//! program sends what the old one wrote. Postcard encodes by position and stores no names, so the order of
//! the fields and variants here is part of the zone's format.
//!
//! A *checkpoint* is the step of a flush that appends each series' change to the journal. A *fingerprint* is
//! the hash by which the journal names a metric.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::format::store_schema::Fingerprint;
use crate::store::{Millis, SummaryStats};

/// What happened to one series between two checkpoints.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Change {
    /// The metric, or [`Fingerprint::LEDGER`] if this change is for the usage ledger.
    pub(super) metric: Fingerprint,
    /// A time within the window that the change belongs to. For usage, it is a time within the change's day.
    pub(super) at: Millis,
    /// The [series' key](super::series_key) in the store, unless the variant of `delta` says otherwise.
    pub(super) key: String,
    pub(super) delta: Delta,
}

/// The content of a [`Change`], which depends on the kind of metric.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Delta {
    /// What a counter has gained in each of the two parts of its total, an integer and a float.
    Counter {
        /// The gain from small whole amounts, which a counter adds up as an integer.
        whole: u64,
        /// The gain from all other amounts, if there were any.
        rest: Option<f64>,
    },
    /// The observations that a histogram has gained.
    Histogram {
        sum: f64,
        /// One count for each bucket, not cumulative.
        counts: Vec<u64>,
    },
    /// The observations that a summary has gained.
    Summary(SummaryStats),
    /// The *level* of a gauge, which is its current value.
    Level(f64),
    /// A gauge's series has been deleted, so the store must stop repeating its last level in later windows.
    SeriesEnded,
    /// A host no longer flushes a gauge, so all of that host's series of the gauge end. The key is the host's
    /// instance name.
    InstanceEnded,
    /// An event with this id. The key holds the event's fields.
    Event(Uuid),
    /// What a resource (a subdivision of a tenant) has added to the usage ledger's flow named `meter`. The
    /// key is the tenant.
    Flow { resource: String, meter: String, amount: u64 },
    /// What a resource now holds of a stock of the usage ledger. The key is the tenant.
    Stock { resource: String, meter: String, amount: u64 },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_keeps_its_stored_layout() {
        let delta = Delta::Counter { whole: 5, rest: None };
        let change = Change { metric: Fingerprint::LEDGER, at: Millis(1), key: "[]".into(), delta };
        let fingerprint = [0; 8];
        let time_as_zigzag = [2];
        let key_with_length = [2, b'[', b']'];
        let variant_and_fields = [0, 5, 0];
        assert_eq!(
            postcard::to_stdvec(&change).unwrap(),
            [&fingerprint[..], &time_as_zigzag, &key_with_length, &variant_and_fields].concat()
        );
    }

    #[test]
    fn the_variants_keep_their_stored_numbers() {
        let deltas_in_order = [
            Delta::Counter { whole: 1, rest: None },
            Delta::Histogram { sum: 1.0, counts: vec![1] },
            Delta::Summary(SummaryStats::from(1.0)),
            Delta::Level(1.0),
            Delta::SeriesEnded,
            Delta::InstanceEnded,
            Delta::Event(Uuid::nil()),
            Delta::Flow { resource: "r".into(), meter: "m".into(), amount: 1 },
            Delta::Stock { resource: "r".into(), meter: "m".into(), amount: 1 },
        ];
        for (number, delta) in deltas_in_order.iter().enumerate() {
            assert_eq!(usize::from(postcard::to_stdvec(delta).unwrap()[0]), number, "{delta:?}");
        }
    }
}
