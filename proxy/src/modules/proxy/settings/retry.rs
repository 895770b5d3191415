//! The directives that say when a request is tried on another server.

use http::StatusCode;
use shmeter_pingora::syntax::{Directive, Result, Word, values};

use super::family::FamilyBlock;
use crate::upstream::{ForwardOptions, RetryConditions};

pub(super) fn merge(options: &mut ForwardOptions, block: FamilyBlock<'_>) -> Result<()> {
    let policy = &mut options.retry;
    let directives = block.all("proxy_next_upstream");
    if !directives.is_empty() {
        policy.conditions = read_conditions(&directives)?;
    }
    block.merge_value("proxy_next_upstream_timeout", &mut policy.time_limit, |word| {
        // As in nginx, 0 turns the limit off.
        Ok(Some(values::time(word)?).filter(|limit| !limit.is_zero()))
    })?;
    block.merge_value("proxy_next_upstream_tries", &mut policy.max_tries, parse_max_tries)
}

/// Reads the `proxy_next_upstream` directives of one block. As in nginx, they add up, and `off` wins.
fn read_conditions(directives: &[&Directive]) -> Result<RetryConditions> {
    let mut conditions = RetryConditions::OFF;
    let mut is_off = false;
    for directive in directives {
        for word in directive.args_between(1, Directive::ANY_NUMBER)? {
            match word.text() {
                "error" => conditions.on_error = true,
                "timeout" => conditions.on_timeout = true,
                "invalid_header" => conditions.on_invalid_header = true,
                "non_idempotent" => conditions.resends_non_idempotent = true,
                "off" => is_off = true,
                // nginx accepts this word here, though only its cache uses it.
                "updating" => {}
                _ => conditions.on_statuses.push(parse_status(word)?),
            }
        }
    }
    Ok(if is_off { RetryConditions::OFF } else { conditions })
}

fn parse_status(word: &Word) -> Result<StatusCode> {
    let status = word.text().strip_prefix("http_").and_then(|digits| digits.parse::<StatusCode>().ok());
    status.filter(|status| matches!(status.as_u16(), 403 | 404 | 429 | 500 | 502..=504)).ok_or_else(|| {
        word.expected(
            "error, timeout, invalid_header, non_idempotent, off, or http_ with 403, 404, 429, 500, 502, 503 or 504",
        )
    })
}

/// Parses `proxy_next_upstream_tries`. As in nginx, 0 turns the limit off. It gives `None`, with which a
/// request may try each address of the upstream's servers once.
fn parse_max_tries(word: &Word) -> Result<Option<u32>> {
    let tries = values::integer(word, 0..=u32::MAX)?;
    Ok(if tries == 0 { None } else { Some(tries) })
}
