//! The benchmarks' two labels, in the forms that the `measured` crate takes.
//!
//! `measured` stores a series under a key that can be copied, so it cannot own a label's text. Its own answer is to
//! intern each value, and the alternative is to borrow values that live for ever. Writes are quicker with
//! borrowed values and scrapes with interned values, so each benchmark takes the form that suits `measured`.
//! Both forms give a *sparse* metric, which is a hash table of the series that have been written.

use measured::LabelGroup;
use measured::label::LabelGroupSet;
use paracord::ParaCord;

use crate::fixtures::LabelValues;

/// The labels of one series. The derive also defines `Interned`, the form that interns each value.
#[derive(Clone, Copy, Hash, PartialEq, Eq, LabelGroup)]
#[label(set = Interned)]
pub struct MeasuredLabels<'a> {
    #[label(dynamic_with = ParaCord, default)]
    pub tenant: &'a str,
    #[label(dynamic_with = ParaCord, default)]
    pub status: &'a str,
}

impl From<LabelValues> for MeasuredLabels<'static> {
    #[inline(always)]
    fn from([tenant, status]: LabelValues) -> Self {
        MeasuredLabels { tenant, status }
    }
}

/// The form in which the borrowed values themselves are the key of a series.
#[derive(Default)]
pub struct Borrowed;

impl LabelGroupSet for Borrowed {
    type Group<'a> = MeasuredLabels<'static>;
    type Unique = MeasuredLabels<'static>;

    fn cardinality(&self) -> Option<usize> {
        None
    }

    fn encode_dense(&self, _key: Self::Unique) -> Option<usize> {
        None
    }

    fn decode_dense(&self, _index: usize) -> Self::Group<'_> {
        unreachable!("a metric with no fixed number of series is never dense")
    }

    fn encode(&self, labels: Self::Group<'_>) -> Option<Self::Unique> {
        Some(labels)
    }

    fn decode(&self, key: &Self::Unique) -> Self::Group<'_> {
        *key
    }
}
