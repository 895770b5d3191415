//! The ways in which a DNS lookup fails.

use std::io;

/// Why a name has no addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ResolveError {
    #[error("the host is not a valid name")]
    InvalidName,
    #[error("the host is not found")]
    NotFound,
    #[error("the name server did not answer in time")]
    TimedOut,
    #[error("the name server cannot be reached ({0})")]
    Unreachable(io::ErrorKind),
    #[error("the name server answered with error code {0}")]
    Failed(u8),
    #[error("the name server's answer is malformed")]
    Malformed,
}
