//! Sinks, which are where finished rows go when they leave the store: the trait, and the two built-in sinks.

pub(super) mod file;
#[cfg(feature = "http")]
pub(super) mod http;
pub(super) mod interface;
mod json_lines;
