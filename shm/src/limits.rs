//! The sizes and the format version of the zone files that this build can open.
//!
//! They have a file of their own because both the code that enforces them and the error messages
//! that quote them need them.

/// The size of the smallest zone, in bytes.
pub(crate) const MIN_SIZE: u64 = 1 << 20;

/// The size of the largest zone, in bytes.
pub(crate) const MAX_SIZE: u64 = 64 << 30;

/// The version of the file format that this build reads and writes.
pub(crate) const FORMAT_VERSION: u64 = 1;
