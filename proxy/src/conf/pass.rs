//! `proxy_pass` and `grpc_pass`.

use super::block::Block;
use super::error::Result;
use super::http::Reading;
use super::lexer::Word;
use super::settings::{Settings, UpstreamVersion};
use super::tls::Trust;
use super::upstream::{Check, UpstreamId};
use crate::vars::Template;

pub(crate) struct Pass {
    pub(crate) upstream: UpstreamId,
    /// What replaces the part of the path that the location matched.
    pub(crate) uri: Option<Box<str>>,
    pub(crate) dial: Dial,
}

/// How an upstream's servers are spoken to.
#[derive(Clone, Default)]
pub(crate) struct Dial {
    pub(crate) version: UpstreamVersion,
    pub(crate) is_tls: bool,
    /// The name that is asked for and checked, if not the upstream's own.
    pub(crate) name: Option<Template>,
    pub(crate) verifies: bool,
    /// `None` is the system's.
    pub(crate) trust: Option<Trust>,
}

impl Pass {
    pub(super) fn read(
        location: Block<'_>,
        modifier: &str,
        settings: &Settings,
        reading: &mut Reading<'_, '_>,
    ) -> Result<Option<Pass>> {
        let pass = match (location.word("proxy_pass")?, location.word("grpc_pass")?) {
            (Some(_), Some(second)) => {
                return Err(second.fault("give \"proxy_pass\" or \"grpc_pass\", not both"));
            }
            (Some(target), None) => Some(Pass::to(target, false, modifier, settings, reading)?),
            (None, Some(target)) => Some(Pass::to(target, true, modifier, settings, reading)?),
            (None, None) => None,
        };
        if let Some(directive) = location.one("health_check")? {
            let pass = pass
                .as_ref()
                .ok_or_else(|| directive.fault("this location passes to no upstream to check"))?;
            let upstream = &mut reading.upstreams.all[pass.upstream.0];
            if upstream.check.replace(Check::read(directive)?).is_some() {
                return Err(directive.fault("this upstream already has a \"health_check\""));
            }
            upstream.dial = Some(pass.dial.clone());
        }
        Ok(pass)
    }

    fn to(
        target: &Word,
        is_grpc: bool,
        modifier: &str,
        settings: &Settings,
        reading: &mut Reading<'_, '_>,
    ) -> Result<Pass> {
        let (is_tls, rest) = match (is_grpc, target.text.split_once("://")) {
            (false, Some(("http", rest))) | (true, Some(("grpc", rest))) => (false, rest),
            (false, Some(("https", rest))) | (true, Some(("grpcs", rest))) => (true, rest),
            (true, None) => (false, &*target.text),
            (true, _) => {
                return Err(target.is_not("an address, or a URL that starts with grpc:// or grpcs://"));
            }
            (false, _) => return Err(target.is_not("a URL that starts with http:// or https://")),
        };
        let (host, uri) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if rest.contains('$') {
            return Err(target.fault("an upstream's address takes no variables"));
        } else if !uri.is_empty() && is_grpc {
            return Err(target.fault("\"grpc_pass\" cannot have a URI"));
        } else if !uri.is_empty() && modifier.starts_with('~') {
            return Err(
                target.fault("in a location with a regular expression, \"proxy_pass\" cannot have a URI")
            );
        } else if !uri.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#') {
            return Err(target.fault("the URI has characters that need percent-encoding"));
        }
        let dial = Dial {
            version: if is_grpc { UpstreamVersion::Http2 } else { settings.version },
            is_tls,
            name: settings.ssl_name.clone(),
            verifies: settings.ssl_verify,
            trust: settings.ssl_trust.clone(),
        };
        let upstream = reading.upstreams.find(target, host, if is_tls { 443 } else { 80 }, reading.inputs)?;
        reading.upstreams.all[upstream.0].dial.get_or_insert_with(|| dial.clone());
        Ok(Pass { upstream, uri: Some(uri.into()).filter(|_| !uri.is_empty()), dial })
    }
}
