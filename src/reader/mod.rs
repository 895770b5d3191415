//! What a reader does besides scraping.

pub(crate) mod complaints;
mod duty;
pub(crate) mod flush;
pub(crate) mod handle;
mod query;
pub(crate) mod reclaim;
pub(crate) mod removed;
mod usage;
