//! The directives that say when a request is tried on another server.

use shmeter_pingora::syntax::{Result, Word, values};

use super::family::FamilyBlock;
use crate::upstream::ForwardOptions;

pub(super) fn merge(options: &mut ForwardOptions, block: FamilyBlock<'_>) -> Result<()> {
    block.merge_value("proxy_next_upstream_tries", &mut options.max_tries, parse_max_tries)
}

/// Parses `proxy_next_upstream_tries`. As in nginx, 0 turns the limit off. It gives `None`, with which a
/// request may try each address of the upstream's servers once.
fn parse_max_tries(word: &Word) -> Result<Option<u32>> {
    let tries = values::integer(word, 0..=u32::MAX)?;
    Ok(if tries == 0 { None } else { Some(tries) })
}
