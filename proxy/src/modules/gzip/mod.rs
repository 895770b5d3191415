//! `gzip` and its settings: compressing responses for the clients that accept that.
//!
//! `http/gzip_rules.rs` decides which clients those are. This file reads the directives, and decides which
//! responses are worth compressing.

mod encoder;

use std::sync::Arc;

use http::StatusCode;
use http::header::{ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH};
use pingora::http::ResponseHeader;
use shmeter_pingora::syntax::values::{self, Case};
use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word};
use shmeter_pingora::vars::{Scope, Stage, VariableSpec};

use self::encoder::{Encoder, append_ratio};
use crate::http::header::weaken_etag;
use crate::http::{
    AgentPattern, BodyFilter, GzipRules, LoadContext, Location, MediaTypes, Module, ProxiedCase,
    ResponseFilter,
};

/// The settings of compression for one block.
#[derive(Clone)]
pub(super) struct Gzip {
    is_on: bool,
    level: u32,
    /// A response whose `Content-Length` is below this is not compressed.
    min_length: u64,
    types: MediaTypes,
    rules: GzipRules,
}

impl Default for Gzip {
    fn default() -> Gzip {
        let types = MediaTypes::new(["text/html"]);
        Gzip { is_on: false, level: 1, min_length: 20, types, rules: GzipRules::default() }
    }
}

impl Module for Gzip {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("gzip", Context::INHERITED),
        DirectiveSpec::new("gzip_comp_level", Context::INHERITED),
        DirectiveSpec::new("gzip_disable", Context::INHERITED),
        DirectiveSpec::new("gzip_http_version", Context::INHERITED),
        DirectiveSpec::new("gzip_min_length", Context::INHERITED),
        DirectiveSpec::new("gzip_proxied", Context::INHERITED),
        DirectiveSpec::new("gzip_types", Context::INHERITED),
        DirectiveSpec::new("gzip_vary", Context::INHERITED),
    ];

    const VARIABLES: &[VariableSpec] = &[VariableSpec::text("gzip_ratio", Stage::End, append_ratio)];

    fn merge(&mut self, block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        block.merge_value("gzip", &mut self.is_on, values::switch)?;
        block.merge_value("gzip_comp_level", &mut self.level, |word| values::integer(word, 1..=9))?;
        block.merge_value("gzip_min_length", &mut self.min_length, values::size)?;
        self.types.merge(block, "gzip_types")?;

        block.merge_value("gzip_vary", &mut self.rules.adds_vary, values::switch)?;
        block.merge_value("gzip_http_version", &mut self.rules.allows_http10, |word| match word.text() {
            "1.0" => Ok(true),
            "1.1" => Ok(false),
            _ => Err(word.expected("\"1.0\" or \"1.1\"")),
        })?;
        let cases = all_arguments(block, "gzip_proxied")?;
        if !cases.is_empty() {
            self.rules.proxied = parse_proxied_cases(&cases)?;
        }
        let patterns = all_arguments(block, "gzip_disable")?;
        if !patterns.is_empty() {
            self.rules.disabled_agents = patterns.into_iter().map(parse_agent).collect::<Result<_>>()?;
        }
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        location.settings.by_type.insert(self.rules.clone());
        if self.is_on {
            location.add_filter(self.clone());
        }
    }
}

/// Returns the arguments of all the directives `name` in `block`.
fn all_arguments<'a>(block: Block<'a>, name: &str) -> Result<Vec<&'a Word>> {
    let mut arguments = Vec::new();
    for directive in block.all(name) {
        arguments.extend(directive.args_between(1, Directive::ANY_NUMBER)?);
    }
    Ok(arguments)
}

fn parse_proxied_cases(words: &[&Word]) -> Result<Arc<[ProxiedCase]>> {
    let mut cases = Vec::new();
    let mut is_off = false;
    for word in words {
        match word.text().to_ascii_lowercase().as_str() {
            "off" => is_off = true,
            "any" => cases.push(ProxiedCase::Any),
            "auth" => cases.push(ProxiedCase::Auth),
            "expired" => cases.push(ProxiedCase::Expired),
            "no-cache" => cases.push(ProxiedCase::NoCache),
            "no-store" => cases.push(ProxiedCase::NoStore),
            "private" => cases.push(ProxiedCase::Private),
            "no_last_modified" => cases.push(ProxiedCase::NoLastModified),
            "no_etag" => cases.push(ProxiedCase::NoEtag),
            _ => {
                let known =
                    "off, any, auth, expired, no-cache, no-store, private, no_last_modified or no_etag";
                return Err(word.expected(known));
            }
        }
    }
    // As in nginx, `off` wins over every other value.
    Ok(if is_off { Arc::default() } else { cases.into() })
}

fn parse_agent(word: &Word) -> Result<AgentPattern> {
    match word.text() {
        "msie6" => Ok(AgentPattern::Msie6),
        _ => values::regex(word, Case::Insensitive).map(AgentPattern::Regex),
    }
}

impl Gzip {
    /// Returns whether the response is compressed for the clients that may get gzip.
    fn applies_to(&self, head: &ResponseHeader) -> bool {
        if !matches!(head.status, StatusCode::OK | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) {
            return false;
        }
        let is_encoded = head.headers.get(CONTENT_ENCODING).is_some_and(|coding| !coding.is_empty());
        let length =
            head.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let is_short = length.is_some_and(|length| length < self.min_length);
        !is_encoded && !is_short && self.types.matches(&head.headers)
    }
}

impl ResponseFilter for Gzip {
    fn filter_head(
        &self,
        scope: Scope<'_>,
        head: &mut ResponseHeader,
    ) -> pingora::Result<Option<Box<dyn BodyFilter>>> {
        if !self.applies_to(head) {
            return Ok(None);
        }
        self.rules.add_vary(head)?;
        if !self.rules.allow(scope.request(), &head.headers) {
            return Ok(None);
        }
        head.insert_header("Content-Encoding", "gzip")?;
        head.remove_header(&CONTENT_LENGTH);
        head.remove_header(&ACCEPT_RANGES);
        weaken_etag(head)?;
        Ok(Some(Box::new(Encoder::new(self.level))))
    }

    fn needs_content_type(&self) -> bool {
        true
    }

    fn changes_length(&self, scope: Scope<'_>, head: &ResponseHeader) -> bool {
        self.applies_to(head) && self.rules.allow(scope.request(), &head.headers)
    }
}
