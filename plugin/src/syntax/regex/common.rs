//! What the linear and the backtracking way of matching a regular expression have in common.

/// The limit on the memory that one compiled regular expression may take.
pub(super) const MAX_COMPILED_BYTES: usize = 1 << 20;

/// Whether a regular expression tells upper case from lower case.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    /// Case matters, as after the conf's operator `~`.
    Sensitive,
    /// Case is ignored, as after the conf's operator `~*`.
    Insensitive,
}

/// The error for a match that was given up because it would have taken too long. The error has been logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooCostly;
