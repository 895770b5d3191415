//! What a reader does besides scraping.

mod complaints;
pub(crate) mod reclaim;
pub(crate) mod removed;
