//! The limits of a metric on which the layout of the zone depends.

pub(crate) const MAX_LABELS: usize = 32;
pub(crate) const MAX_BUCKETS: usize = 128;
