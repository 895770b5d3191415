//! The error of the master and the workers.

/// What stops a process, worded for the person who ran it.
pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;
