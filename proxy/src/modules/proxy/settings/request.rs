//! The directives that change the request on its way to an upstream.

use std::sync::Arc;

use http::Method;
use http::header::CONTENT_LENGTH;
use shmeter_pingora::syntax::{Block, Directive, Result, Word, values};
use shmeter_pingora::vars::Stage;

use super::family::FamilyBlock;
use crate::http::LoadContext;
use crate::http::header::{HeaderTemplate, is_framing};
use crate::upstream::{BodyFileMode, Buffering, RequestOptions};

pub(super) fn merge(
    options: &mut RequestOptions,
    block: FamilyBlock<'_>,
    context: &mut LoadContext<'_, '_>,
) -> Result<()> {
    merge_set_headers(options, block, context)?;
    block.merge_value("proxy_pass_request_headers", &mut options.passes_headers, values::switch)?;
    block.merge_value("proxy_method", &mut options.method, |word| {
        if !word.has_variable() && Method::from_bytes(word.text().as_bytes()).is_err() {
            return Err(word.expected("a method, such as POST"));
        }
        context.variables.compile(word, Stage::Start).map(Some)
    })?;

    block.merge_value("proxy_pass_request_body", &mut options.passes_body, values::switch)?;
    block.merge_value("proxy_set_body", &mut options.own_body, |word| {
        context.variables.compile(word, Stage::Start).map(Some)
    })?;
    block.merge_value("proxy_request_buffering", &mut options.buffering, |word| {
        Ok(if values::switch(word)? { Buffering::Always } else { Buffering::Never })
    })?;
    block.merge_value("client_body_in_file_only", &mut options.body_file, parse_body_file_mode)?;
    if let Some(directive) = block.single("client_body_temp_path")? {
        // The further arguments are nginx's levels of subfolders, which shmeter does not make.
        let (folder, levels) = directive.first_arg_and_rest(4)?;
        for level in levels {
            values::integer(level, 1..=10)?;
        }
        options.body_folder = Some(values::file_path(folder, context.snapshot)?.into());
    }
    Ok(())
}

/// Returns the buffering for the blocks of `http` that have no `proxy_request_buffering`. A streamed body is not
/// kept, so a conf that reads bodies through a variable gets nginx's default.
pub(super) fn default_buffering(http: Block<'_>) -> Buffering {
    let is_read = |name: &str| {
        let is_own_map = |map: &Directive| map.arguments.get(1).is_some_and(|word| has_variable(word, name));
        !http.all("map").any(is_own_map) && any_has_variable(http.directives(), name)
    };
    if is_read("request_body") || is_read("request_body_file") { Buffering::Always } else { Buffering::Short }
}

/// Returns whether any of `directives`, or of those in their blocks, has the variable `name`.
fn any_has_variable(directives: &[Directive], name: &str) -> bool {
    directives.iter().any(|directive| {
        directive.arguments.iter().any(|word| has_variable(word, name))
            || directive.body.as_deref().is_some_and(|body| any_has_variable(body, name))
    })
}

fn has_variable(word: &Word, name: &str) -> bool {
    word.text().split('$').skip(1).any(|text| {
        let mut pieces = text.trim_start_matches('{').split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        pieces.next().is_some_and(|found| found.eq_ignore_ascii_case(name))
    })
}

fn merge_set_headers(
    options: &mut RequestOptions,
    block: FamilyBlock<'_>,
    context: &mut LoadContext<'_, '_>,
) -> Result<()> {
    let directives = block.all("proxy_set_header");
    if directives.is_empty() {
        return Ok(());
    }
    let mut headers = Vec::new();
    options.omits_zero_length = false;
    for directive in directives {
        let [name, value] = directive.args()?;
        let header_name = values::header_name(name)?;
        if !is_framing(&header_name) {
            headers.push(HeaderTemplate::compile(name, value, context.variables, Stage::Start)?);
            continue;
        }
        // A request always says where its body really ends. With any other length, the upstream would take
        // part of one request for another. So the value is only checked.
        context.variables.compile(value, Stage::End)?;
        options.omits_zero_length |= header_name == CONTENT_LENGTH && value.text().is_empty();
    }
    options.set_headers = Arc::from(headers);
    Ok(())
}

fn parse_body_file_mode(word: &Word) -> Result<BodyFileMode> {
    match word.text() {
        "off" => Ok(BodyFileMode::Unnamed),
        "clean" => Ok(BodyFileMode::Removed),
        "on" => Ok(BodyFileMode::Kept),
        _ => Err(word.expected("on, clean or off")),
    }
}
