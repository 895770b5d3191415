//! Limits on a metric's declaration. The sizes of some buffers and records are computed from them.

/// The most labels that a metric may have. Writers size their stack buffers for this many values.
pub(crate) const MAX_LABELS: usize = 32;

/// The most bounds that a histogram may have, not counting `+Inf`. The number is part of the zone's format,
/// because the header of the flush's queue (see `journal.rs`) has room for a copy of one histogram's counts,
/// and is sized for this many bounds.
pub(crate) const MAX_BUCKETS: usize = 128;
