//! `location` blocks, and the settings that they inherit.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, StatusCode};
use regex::bytes::Regex;

use super::access::Access;
use super::block::{self, Block};
use super::error::Result;
use super::http::Reading;
use super::lexer::Word;
use super::tree::Directive;
use super::upstream::UpstreamId;
use super::values;
use crate::vars::{Names, Phase, Template};

const MINUTE: Duration = Duration::from_secs(60);

/// What a level takes from the one around it, unless it has its own.
#[derive(Clone)]
pub(crate) struct Settings {
    route: Option<Arc<str>>,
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
        }
    }
}

impl Settings {
    /// These settings, with those of `block` in their place. A list is replaced whole, as in nginx.
    pub(super) fn refined(&self, block: Block<'_>, names: &mut Names<'_>) -> Result<Settings> {
        fn list<T>(own: impl Iterator<Item = Result<T>>, inherited: &Arc<[T]>) -> Result<Arc<[T]>> {
            let own: Vec<T> = own.collect::<Result<_>>()?;
            Ok(if own.is_empty() { inherited.clone() } else { own.into() })
        }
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
        })
    }
}

fn route(word: &Word) -> Result<Arc<str>> {
    if word.verbatim.is_empty() && word.text.contains('$') {
        return Err(word.fault("a route is a literal name, as a variable would let clients add series"));
    }
    Ok(Arc::from(&*word.text))
}

fn header_name(word: &Word) -> Result<HeaderName> {
    HeaderName::from_bytes(word.text.as_bytes()).map_err(|_| word.is_not("a header's name"))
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

pub(crate) struct Location {
    /// The value of `$route`.
    pub(crate) route: Arc<str>,
    /// Empty for a server's own.
    pub(crate) pattern: Box<str>,
    /// Whether it is a `^~` prefix, which regular expressions do not override.
    pub(crate) is_final: bool,
    pub(crate) settings: Settings,
    pub(crate) action: Action,
    pub(crate) nested: Locations,
}

pub(crate) enum Action {
    NotFound,
    /// A body, or for a redirect its target.
    Return(StatusCode, Option<Template>),
    /// With the URI that replaces the part of the path that the location matched.
    Proxy(UpstreamId, Option<Box<str>>),
}

/// The locations directly inside a server or another location.
#[derive(Default)]
pub(crate) struct Locations {
    pub(crate) exact: HashMap<Box<[u8]>, Location>,
    /// The longest first.
    pub(crate) prefixes: Vec<Location>,
    pub(crate) patterns: Vec<(Regex, Location)>,
}

/// A location's modifier and pattern. The space between them is optional, as in nginx.
pub(crate) fn modifier_and_pattern(directive: &Directive) -> Result<(&'static str, Word)> {
    let mut modifiers = ["=", "^~", "~*", "~", ""].into_iter();
    match &*directive.words {
        [modifier, pattern] => match modifiers.find(|&own| own == &*modifier.text) {
            Some(modifier) => Ok((modifier, pattern.after(0))),
            None => Err(modifier.is_not("a location's modifier: =, ^~, ~ or ~*")),
        },
        [both] => {
            let modifier = modifiers.find(|own| both.text.starts_with(own)).unwrap_or_default();
            Ok((modifier, both.after(modifier.len())))
        }
        _ => Err(directive.miscount(1, 2)),
    }
}

impl Locations {
    pub(super) fn read(
        parent_block: Block<'_>,
        parent: &Location,
        reading: &mut Reading<'_, '_>,
    ) -> Result<Locations> {
        let (mut locations, mut prefixes) = (Locations::default(), HashMap::new());
        for directive in parent_block.all("location") {
            let (modifier, pattern) = modifier_and_pattern(directive)?;
            let location = Location::read(directive, modifier, &pattern, parent, reading)?;
            let same = match modifier {
                "~" | "~*" => {
                    locations.patterns.push((values::regex(&pattern, modifier == "~*")?, location));
                    continue;
                }
                _ if !pattern.text.starts_with('/') => {
                    return Err(pattern.is_not("a path that starts with \"/\""));
                }
                _ if !pattern.text.starts_with(&*parent.pattern) => {
                    return Err(pattern.fault(format!("the location {pattern} is outside the one around it")));
                }
                "=" => locations.exact.insert(pattern.text.as_bytes().into(), location),
                _ => prefixes.insert(pattern.text.clone(), location),
            };
            if same.is_some() {
                return Err(pattern.fault(format!("the location {pattern} is given twice")));
            }
        }
        locations.prefixes = prefixes.into_values().collect();
        locations.prefixes.sort_unstable_by_key(|location| Reverse(location.pattern.len()));
        Ok(locations)
    }
}

impl Location {
    pub(super) fn of_server(
        block: Block<'_>,
        settings: &Settings,
        names: &mut Names<'_>,
    ) -> Result<Location> {
        let settings = settings.refined(block, names)?;
        let action = block.one("return")?.map(|directive| read_return(directive, names)).transpose()?;
        Ok(Location {
            route: settings.route.clone().filter(|_| action.is_some()).unwrap_or_default(),
            pattern: Box::default(),
            is_final: false,
            settings,
            action: action.unwrap_or(Action::NotFound),
            nested: Locations::default(),
        })
    }

    fn read(
        directive: &Directive,
        modifier: &str,
        pattern: &Word,
        parent: &Location,
        reading: &mut Reading<'_, '_>,
    ) -> Result<Location> {
        let block = Block::new(directive.body()?, &block::LOCATION)?;
        if let Some(nested) = block.all("location").next().filter(|_| modifier == "=") {
            return Err(nested.fault("a location cannot be inside an exact one"));
        }
        let settings = parent.settings.refined(block, reading.names)?;
        let proxy = block.value("proxy_pass", |target| read_proxy_pass(target, modifier, reading))?;
        let reply =
            block.one("return")?.map(|directive| read_return(directive, reading.names)).transpose()?;
        let mut location = Location {
            route: settings.route.clone().unwrap_or_else(|| Arc::from(&*pattern.text)),
            pattern: pattern.text.clone(),
            is_final: modifier == "^~",
            settings,
            action: reply.or(proxy).unwrap_or(Action::NotFound),
            nested: Locations::default(),
        };
        location.nested = Locations::read(block, &location, reading)?;
        Ok(location)
    }
}

fn read_proxy_pass(target: &Word, modifier: &str, reading: &mut Reading<'_, '_>) -> Result<Action> {
    let rest = match target.text.strip_prefix("http://") {
        Some(rest) if rest.contains('$') => return Err(target.fault("\"proxy_pass\" takes no variables")),
        Some(rest) => rest,
        None if target.text.starts_with("https://") => {
            return Err(target.fault("https is not supported by this version"));
        }
        None => return Err(target.is_not("a URL that starts with http://")),
    };
    let (host, uri) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    if !uri.is_empty() && modifier.starts_with('~') {
        return Err(target.fault("in a location with a regular expression, \"proxy_pass\" cannot have a URI"));
    }
    if !uri.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#') {
        return Err(target.fault("the URI has characters that need percent-encoding"));
    }
    let upstream = reading.upstreams.find(target, host, reading.inputs)?;
    Ok(Action::Proxy(upstream, Some(uri.into()).filter(|_| !uri.is_empty())))
}

fn read_return(directive: &Directive, names: &mut Names<'_>) -> Result<Action> {
    let (first, rest) = directive.first_and_rest(2)?;
    let is_url = ["http://", "https://", "$scheme"].iter().any(|start| first.text.starts_with(start));
    let (status, text) = match first.text.parse::<StatusCode>() {
        Ok(status) if !status.is_informational() => (status, rest.first()),
        _ if is_url && rest.is_empty() => (StatusCode::FOUND, Some(first)),
        _ => return Err(first.is_not("a status from 200 to 999, or a URL")),
    };
    Ok(Action::Return(status, text.map(|text| names.template(text, Phase::Start)).transpose()?))
}
