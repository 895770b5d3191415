//! `upstream` blocks, and the upstreams that `proxy_pass` names by address.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use super::block::{self, Block};
use super::error::{Result, hint};
use super::inputs::Inputs;
use super::lexer::Word;
use super::values;

pub(crate) struct Upstream {
    /// The block's name, or the address as `proxy_pass` wrote it.
    pub(crate) name: Arc<str>,
    /// At least one, and none twice.
    pub(crate) servers: Vec<SocketAddr>,
}

/// An upstream's place in [`Http::upstreams`](super::http::Http::upstreams).
#[derive(Clone, Copy)]
pub(crate) struct UpstreamId(pub(crate) usize);

#[derive(Default)]
pub(super) struct Upstreams {
    pub(super) all: Vec<Upstream>,
    by_name: HashMap<String, UpstreamId>,
}

impl Upstreams {
    pub(super) fn read(http: Block<'_>, inputs: &mut Inputs) -> Result<Upstreams> {
        let mut upstreams = Upstreams::default();
        for directive in http.all("upstream") {
            let ([name], body) = directive.block()?;
            if upstreams.by_name.contains_key(&name.text.to_ascii_lowercase()) {
                return Err(name.fault(format!("the upstream {name} is given twice")));
            }
            let mut servers = Vec::new();
            for server in Block::new(body, &block::UPSTREAM)?.all("server") {
                let (address, options) = server.first_and_rest(usize::MAX)?;
                if let Some(option) = options.first() {
                    return Err(option.fault(format!("the parameter {option} is not supported")));
                }
                servers.extend(values::addresses(address, &address.text, 80, inputs)?);
            }
            if servers.is_empty() {
                return Err(name.fault(format!("the upstream {name} has no \"server\"")));
            }
            upstreams.add(&name.text, servers);
        }
        Ok(upstreams)
    }

    /// The upstream for `host`, which is part of `word`.
    pub(super) fn find(&mut self, word: &Word, host: &str, inputs: &mut Inputs) -> Result<UpstreamId> {
        if let Some(&id) = self.by_name.get(&host.to_ascii_lowercase()) {
            return Ok(id);
        }
        let servers = values::addresses(word, host, 80, inputs).map_err(|mut fault| {
            if !host.contains([':', '.']) {
                let hint = hint(host, self.all.iter().map(|upstream| &*upstream.name));
                fault.cause = format!("{word} names neither an upstream nor a known host{hint}");
            }
            fault
        })?;
        Ok(self.add(host, servers))
    }

    fn add(&mut self, name: &str, mut servers: Vec<SocketAddr>) -> UpstreamId {
        servers.sort_unstable();
        servers.dedup();
        let id = UpstreamId(self.all.len());
        self.by_name.insert(name.to_ascii_lowercase(), id);
        self.all.push(Upstream { name: name.into(), servers });
        id
    }
}
