//! What a reader does besides scraping.

pub(crate) mod complaints;
pub(crate) mod reclaim;
pub(crate) mod removed;
