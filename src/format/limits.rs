//! The limits on a metric's declaration that fixed-size buffers and records are sized for.

/// The most labels that a metric may have. Writers size their stack buffers for this many values.
pub(crate) const MAX_LABELS: usize = 32;

/// The most bounds that a histogram may have, not counting `+Inf`. The size of the journal's header
/// depends on this, so the number is part of the zone's format.
pub(crate) const MAX_BUCKETS: usize = 128;
