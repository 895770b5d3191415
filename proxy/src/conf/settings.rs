//! The settings that `server` and `location` blocks inherit.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;

use super::access::Access;
use super::access_log::AccessLog;
use super::block::Block;
use super::error::Result;
use super::http::Reading;
use super::lexer::Word;
use super::real_ip::RealIp;
use super::tls::Trust;
use super::tree::Directive;
use super::values::{self, header_name};
use crate::vars::{Names, Phase, Template};

const MINUTE: Duration = Duration::from_secs(60);

/// What a level takes from the one around it, unless it has its own.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(super) route: Option<Arc<str>>,
    pub(crate) record: bool,
    pub(crate) access: Access,
    /// 0 is no limit.
    pub(crate) max_body: u64,
    pub(crate) keepalive: Duration,
    pub(crate) add_headers: Arc<[Header]>,
    pub(crate) set_headers: Arc<[Header]>,
    pub(crate) hide_headers: Arc<[HeaderName]>,
    pub(crate) connect_timeout: Duration,
    pub(crate) read_timeout: Duration,
    pub(crate) send_timeout: Duration,
    /// 0 is one for each server.
    pub(crate) tries: u32,
    pub(crate) real_ip: RealIp,
    pub(crate) logs: Arc<[AccessLog]>,
    pub(super) version: UpstreamVersion,
    pub(super) ssl_name: Option<Template>,
    pub(super) ssl_verify: bool,
    pub(super) ssl_trust: Option<Trust>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum UpstreamVersion {
    Http10,
    #[default]
    Http11,
    Http2,
}

pub(crate) struct Header {
    pub(crate) name: HeaderName,
    /// The name in the letter case that it was written in.
    pub(crate) spelling: bytes::Bytes,
    pub(crate) value: Template,
    pub(crate) always: bool,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            route: None,
            record: true,
            access: Access::default(),
            max_body: 1 << 20,
            keepalive: Duration::from_secs(75),
            add_headers: Arc::default(),
            set_headers: Arc::default(),
            hide_headers: Arc::default(),
            connect_timeout: MINUTE,
            read_timeout: MINUTE,
            send_timeout: MINUTE,
            tries: 0,
            real_ip: RealIp::default(),
            logs: Arc::default(),
            version: UpstreamVersion::default(),
            ssl_name: None,
            ssl_verify: true,
            ssl_trust: None,
        }
    }
}

impl Settings {
    /// These settings, with those of `block` in their place. A list is replaced whole, as in nginx.
    pub(super) fn refined(&self, block: Block<'_>, reading: &mut Reading<'_, '_>) -> Result<Settings> {
        fn list<T>(own: impl Iterator<Item = Result<T>>, inherited: &Arc<[T]>) -> Result<Arc<[T]>> {
            let own: Vec<T> = own.collect::<Result<_>>()?;
            Ok(if own.is_empty() { inherited.clone() } else { own.into() })
        }
        let Reading { names, inputs, logs, .. } = reading;
        let timeout = |name, inherited| Ok(block.value(name, values::positive_time)?.unwrap_or(inherited));
        let hidden = block.all("proxy_hide_header").map(|hide| header_name(&hide.args::<1>()?[0]));
        Ok(Settings {
            route: block.value("route", route)?.or_else(|| self.route.clone()),
            record: block.value("record", values::switch)?.unwrap_or(self.record),
            access: Access::read(block)?.unwrap_or_else(|| self.access.clone()),
            max_body: block.value("client_max_body_size", values::size)?.unwrap_or(self.max_body),
            keepalive: block.value("keepalive_timeout", values::time)?.unwrap_or(self.keepalive),
            add_headers: list(block.all("add_header").map(|add| add_header(add, names)), &self.add_headers)?,
            set_headers: list(
                block.all("proxy_set_header").map(|set| set_header(set, names)),
                &self.set_headers,
            )?,
            hide_headers: list(hidden, &self.hide_headers)?,
            connect_timeout: timeout("proxy_connect_timeout", self.connect_timeout)?,
            read_timeout: timeout("proxy_read_timeout", self.read_timeout)?,
            send_timeout: timeout("proxy_send_timeout", self.send_timeout)?,
            tries: block
                .value("proxy_next_upstream_tries", |word| values::whole(word, 0..=u32::MAX))?
                .unwrap_or(self.tries),
            real_ip: self.real_ip.refined(block)?,
            logs: logs.of(block, names, inputs)?.unwrap_or_else(|| self.logs.clone()),
            version: block.value("proxy_http_version", version)?.unwrap_or(self.version),
            ssl_name: block
                .value("proxy_ssl_name", |word| names.template(word, Phase::Start))?
                .or_else(|| self.ssl_name.clone()),
            ssl_verify: block.value("proxy_ssl_verify", values::switch)?.unwrap_or(self.ssl_verify),
            ssl_trust: block
                .value("proxy_ssl_trusted_certificate", |word| Trust::read(word, inputs))?
                .or_else(|| self.ssl_trust.clone()),
        })
    }
}

fn route(word: &Word) -> Result<Arc<str>> {
    if word.verbatim.is_empty() && word.text.contains('$') {
        return Err(word.fault("a route is a literal name, as a variable would let clients add series"));
    }
    Ok(Arc::from(&*word.text))
}

fn version(word: &Word) -> Result<UpstreamVersion> {
    match &*word.text {
        "1.0" => Ok(UpstreamVersion::Http10),
        "1.1" => Ok(UpstreamVersion::Http11),
        "2" => Ok(UpstreamVersion::Http2),
        _ => Err(word.is_not("1.0, 1.1 or 2")),
    }
}

fn header(name: &Word, value: Template, always: bool) -> Result<Header> {
    let (spelling, word, name) = (name.text.to_string().into(), name, header_name(name)?);
    if name == http::header::CONTENT_LENGTH || name == http::header::TRANSFER_ENCODING {
        return Err(word.fault(format!("{word} says where the body ends, so it cannot be set")));
    }
    Ok(Header { name, spelling, value, always })
}

fn set_header(directive: &Directive, names: &mut Names<'_>) -> Result<Header> {
    let [name, value] = directive.args()?;
    header(name, names.template(value, Phase::Start)?, true)
}

fn add_header(directive: &Directive, names: &mut Names<'_>) -> Result<Header> {
    match directive.args_between(2, 3)? {
        [_, _, flag] if &*flag.text != "always" => {
            Err(flag.is_not("\"always\"; quote a value that has spaces"))
        }
        [name, value, flag @ ..] => header(name, names.template(value, Phase::Response)?, !flag.is_empty()),
        _ => Err(directive.miscount(2, 3)),
    }
}
