//! Finds out which of a metric's labels are responsible for its number of series, and which values of
//! those labels are the most common.
//!
//! The question matters most when a metric has millions of series, so the answer is computed in bounded
//! memory. [`report`] walks the zone twice. In the first walk, a [`hash_counter`] estimates how many values
//! each label has and how frequent each value is. In the second, [`top_values`] picks out the most frequent
//! values and counts their series exactly.

mod hash_counter;
mod report;
mod top_values;

pub use report::{Cardinality, LabelCardinality};
pub use top_values::ValueCardinality;
