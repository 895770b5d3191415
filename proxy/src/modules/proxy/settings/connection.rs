//! The directives for connections to upstream servers: their timeouts and their sockets.

use shmeter_pingora::syntax::{Directive, Result, Word, values};
use shmeter_pingora::vars::{Stage, Template};

use super::family::FamilyBlock;
use crate::http::LoadContext;
use crate::upstream::{ForwardOptions, Protocol, parse_source_address};

pub(super) fn merge(
    options: &mut ForwardOptions,
    block: FamilyBlock<'_>,
    context: &mut LoadContext<'_, '_>,
) -> Result<()> {
    block.merge_value("proxy_connect_timeout", &mut options.timeouts.connect, values::positive_time)?;
    block.merge_value("proxy_read_timeout", &mut options.timeouts.read, values::positive_time)?;
    block.merge_value("proxy_send_timeout", &mut options.timeouts.send, values::positive_time)?;
    block.merge_value("proxy_ignore_client_abort", &mut options.ignores_client_abort, values::switch)?;
    block.merge_value("proxy_socket_keepalive", &mut options.has_tcp_keepalive, values::switch)?;
    if let Some(directive) = block.single("proxy_bind")? {
        options.source_address = read_bind(directive, context)?;
    }
    Ok(())
}

/// Parses `proxy_http_version`.
pub(super) fn parse_protocol(word: &Word) -> Result<Protocol> {
    match word.text() {
        "1.0" => Ok(Protocol::Http10),
        "1.1" => Ok(Protocol::Http11),
        "2" => Ok(Protocol::Http2),
        _ => Err(word.expected("1.0, 1.1 or 2")),
    }
}

/// Reads `proxy_bind ADDRESS|off`.
fn read_bind(directive: &Directive, context: &mut LoadContext<'_, '_>) -> Result<Option<Template>> {
    let (address, parameters) = directive.first_arg_and_rest(2)?;
    if let Some(parameter) = parameters.first() {
        return Err(parameter.unsupported_parameter());
    }
    if address.text() == "off" {
        return Ok(None);
    }
    if !address.has_variable() && parse_source_address(address.text().as_bytes()).is_none() {
        return Err(address.expected("an IP address, with or without a port"));
    }
    context.variables.compile(address, Stage::Start).map(Some)
}
