//! `error_page` and `recursive_error_pages`: answering an error with another location's response, or with a
//! redirect.
//!
//! This file reads the directives. The pipeline acts on them, in `http/error_handling.rs`, because they apply to
//! the outcome of every handler.

use http::StatusCode;
use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word, values};
use shmeter_pingora::vars::{Stage, VariableRegistry};

use crate::http::{ErrorPage, ErrorPages, LoadContext, Location, Module, SentStatus};

/// As in nginx, a block inherits the `error_page`s of the enclosing block only if it has none of its own.
#[derive(Clone, Default)]
pub(super) struct ErrorPageSettings(ErrorPages);

impl Module for ErrorPageSettings {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("error_page", Context::INHERITED),
        DirectiveSpec::new("recursive_error_pages", Context::INHERITED),
    ];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        block.merge_list("error_page", &mut self.0.pages, |directive| {
            read_page(directive, context.variables)
        })?;
        block.merge_value("recursive_error_pages", &mut self.0.is_recursive, values::switch)
    }

    fn install(&self, location: &mut Location) {
        location.settings.error_pages = self.0.clone();
    }
}

/// Reads `error_page STATUS... [=[STATUS]] TARGET`.
fn read_page(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<ErrorPage> {
    let (statuses, sent_status, target) = match directive.args_between(1, Directive::ANY_NUMBER)? {
        [statuses @ .., equals, target] if !statuses.is_empty() && equals.text().starts_with('=') => {
            (statuses, parse_sent_status(equals)?, target)
        }
        [statuses @ .., target] if !statuses.is_empty() => (statuses, SentStatus::OfError, target),
        _ => return Err(directive.error("write \"error_page STATUS... [=[STATUS]] TARGET\"")),
    };
    Ok(ErrorPage {
        statuses: statuses.iter().map(parse_error_status).collect::<Result<_>>()?,
        sent_status,
        // The target may use what is known about the error, such as `$status` and `$upstream_addr`.
        target: variables.compile(target, Stage::Response)?,
    })
}

/// 499 stands for a client that has left, to which nothing can be sent.
fn parse_error_status(word: &Word) -> Result<StatusCode> {
    match word.text().parse::<StatusCode>() {
        Ok(status) if matches!(status.as_u16(), 300..=498 | 500..=599) => Ok(status),
        _ => Err(word.expected("a status from 300 to 599, other than 499")),
    }
}

fn parse_sent_status(word: &Word) -> Result<SentStatus> {
    let digits = word.skip_bytes("=".len());
    if matches!(digits.text(), "" | "0") {
        return Ok(SentStatus::OfPage);
    }
    match digits.text().parse::<StatusCode>() {
        Ok(status) if !status.is_informational() => Ok(SentStatus::Fixed(status)),
        _ => Err(digits.expected("a status from 200 to 999")),
    }
}
