//! `upstream` blocks, and the upstreams that a location names by address.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::block::{self, Block};
use super::error::{Result, hint};
use super::inputs::Inputs;
use super::lexer::Word;
use super::pass::Dial;
use super::tree::Directive;
use super::values;
use crate::vars::{Names, Phase, Template};

/// The ring of a consistent hash has 160 points for each.
const MAX_WEIGHT: u32 = 1000;
pub(crate) const MAX_SERVERS: usize = 4096;

pub(crate) struct Upstream {
    /// The block's name, or the address as a location wrote it.
    pub(crate) name: Arc<str>,
    /// At least one that is not a backup.
    pub(crate) servers: Vec<Server>,
    /// The key, and whether the hash is consistent.
    pub(crate) hash: Option<(Template, bool)>,
    pub(crate) keepalive: Option<u32>,
    pub(crate) check: Option<Check>,
    /// How a check speaks to it, which is as the first location that passes to it does.
    pub(crate) dial: Option<Dial>,
}

pub(crate) struct Server {
    /// As they were when the conf was loaded.
    pub(crate) addresses: Vec<SocketAddr>,
    /// `HOST:PORT`, unless it is an IP address.
    pub(crate) host: Option<String>,
    pub(crate) weight: u32,
    pub(crate) is_backup: bool,
    pub(crate) is_down: bool,
    /// 0 is no limit.
    pub(crate) max_fails: u32,
    pub(crate) fail_timeout: Duration,
}

pub(crate) struct Check {
    pub(crate) uri: Box<str>,
    pub(crate) interval: Duration,
}

/// An upstream's place in [`Http::upstreams`](super::http::Http::upstreams).
#[derive(Clone, Copy)]
pub(crate) struct UpstreamId(pub(crate) usize);

#[derive(Default)]
pub(super) struct Upstreams {
    pub(super) all: Vec<Upstream>,
    /// Those that are addresses also go by their default port.
    by_name: HashMap<(String, Option<u16>), UpstreamId>,
}

impl Upstreams {
    pub(super) fn read(http: Block<'_>, names: &mut Names<'_>, inputs: &mut Inputs) -> Result<Upstreams> {
        let mut upstreams = Upstreams::default();
        for directive in http.all("upstream") {
            let ([name], body) = directive.block()?;
            if upstreams.by_name.contains_key(&(name.text.to_ascii_lowercase(), None)) {
                return Err(name.fault(format!("the upstream {name} is given twice")));
            }
            upstreams.add(Upstream::read(name, Block::new(body, &block::UPSTREAM)?, names, inputs)?, None);
        }
        Ok(upstreams)
    }

    /// The upstream for `host`, which is part of `word`.
    pub(super) fn find(
        &mut self,
        word: &Word,
        host: &str,
        default_port: u16,
        inputs: &mut Inputs,
    ) -> Result<UpstreamId> {
        let known = |port| self.by_name.get(&(host.to_ascii_lowercase(), port));
        if let Some(&id) = known(None).or_else(|| known(Some(default_port))) {
            return Ok(id);
        }
        let server = Server::at(word, host, default_port, inputs).map_err(|mut fault| {
            if !host.contains([':', '.']) {
                let hint = hint(host, self.all.iter().map(|upstream| &*upstream.name));
                fault.cause = format!("{word} names neither an upstream nor a known host{hint}");
            }
            fault
        })?;
        Ok(self.add(Upstream::of(host, vec![server]), Some(default_port)))
    }

    fn add(&mut self, upstream: Upstream, default_port: Option<u16>) -> UpstreamId {
        let id = UpstreamId(self.all.len());
        self.by_name.insert((upstream.name.to_ascii_lowercase(), default_port), id);
        self.all.push(upstream);
        id
    }
}

impl Upstream {
    fn of(name: &str, servers: Vec<Server>) -> Upstream {
        Upstream { name: name.into(), servers, hash: None, keepalive: None, check: None, dial: None }
    }

    fn read(name: &Word, block: Block<'_>, names: &mut Names<'_>, inputs: &mut Inputs) -> Result<Upstream> {
        let servers: Vec<Server> =
            block.all("server").map(|server| Server::read(server, inputs)).collect::<Result<_>>()?;
        if servers.iter().all(|server| server.is_backup) {
            return Err(name.fault(format!("the upstream {name} has no \"server\", backups aside")));
        } else if servers.len() > MAX_SERVERS {
            return Err(
                name.fault(format!("the upstream {name} has more than the limit of {MAX_SERVERS} servers"))
            );
        }
        let hash = |directive: &Directive| match directive.first_and_rest(2)? {
            (_, [flag]) if &*flag.text != "consistent" => {
                Err(flag.is_not("\"consistent\"; quote a key that has spaces"))
            }
            (key, flag) => Ok((names.template(key, Phase::Start)?, !flag.is_empty())),
        };
        Ok(Upstream {
            hash: block.one("hash")?.map(hash).transpose()?,
            keepalive: block.value("keepalive", |word| values::whole(word, 1..=1_000_000))?,
            check: block.one("health_check")?.map(Check::read).transpose()?,
            ..Upstream::of(&name.text, servers)
        })
    }

    /// Whether its addresses can change while it runs.
    pub(crate) fn has_names(&self) -> bool {
        self.servers.iter().any(|server| server.host.is_some())
    }
}

impl Server {
    fn at(word: &Word, text: &str, default_port: u16, inputs: &mut Inputs) -> Result<Server> {
        let host = values::host_and_port(word, text, default_port)?;
        Ok(Server {
            addresses: values::resolve(word, &host, inputs)?,
            host: Some(host).filter(|host| host.parse::<SocketAddr>().is_err()),
            weight: 1,
            is_backup: false,
            is_down: false,
            max_fails: 1,
            fail_timeout: Duration::from_secs(10),
        })
    }

    fn read(directive: &Directive, inputs: &mut Inputs) -> Result<Server> {
        let (address, options) = directive.first_and_rest(usize::MAX)?;
        let mut server = Server::at(address, &address.text, 80, inputs)?;
        for option in options {
            let (name, value) = option
                .text
                .split_once('=')
                .map_or((&*option.text, None), |(name, _)| (name, option.parameter(name)));
            match (name, value) {
                ("weight", Some(weight)) => server.weight = values::whole(&weight, 1..=MAX_WEIGHT)?,
                ("max_fails", Some(count)) => server.max_fails = values::whole(&count, 0..=u32::MAX)?,
                ("fail_timeout", Some(time)) => server.fail_timeout = values::time(&time)?,
                ("backup", None) => server.is_backup = true,
                ("down", None) => server.is_down = true,
                // Every name is resolved again.
                ("resolve", None) => {}
                _ => return Err(option.unsupported()),
            }
        }
        Ok(server)
    }
}

impl Check {
    pub(super) fn read(directive: &Directive) -> Result<Check> {
        let mut check = Check { uri: "/".into(), interval: Duration::from_secs(5) };
        for option in directive.args_between(0, 2)? {
            match (option.parameter("uri"), option.parameter("interval")) {
                (Some(uri), _) if uri.text.starts_with('/') && uri.text.parse::<http::Uri>().is_ok() => {
                    check.uri = uri.text
                }
                (Some(uri), _) => return Err(uri.is_not("a path, such as /health")),
                (_, Some(time)) => check.interval = values::positive_time(&time)?,
                _ => {
                    return Err(
                        option.fault(format!("{option} is unexpected; give uri=PATH and interval=TIME"))
                    );
                }
            }
        }
        Ok(check)
    }
}
