//! `valid_referers`: setting `$invalid_referer` from the request's `Referer` header.
//!
//! The directive refuses nothing by itself. A conf tests the variable, as in `if ($invalid_referer)`.

use std::sync::Arc;

use async_trait::async_trait;
use http::header::REFERER;
use shmeter_pingora::syntax::values::{self, Case};
use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Regex, Result, Word};
use shmeter_pingora::vars::{Matcher, VariableRegistry};

use crate::http::{Action, Handler, LoadContext, Location, Module, Phase, Request};

const VARIABLE: &str = "invalid_referer";

#[derive(Clone, Default)]
pub(super) struct ValidReferers {
    /// The arguments of the directives of the innermost block that has any.
    rules: Option<Arc<Rules>>,
    /// The names of the `server` that these settings are in.
    server_names: Vec<Word>,
}

struct Rules {
    /// `none`: whether a request may have no `Referer`.
    allows_none: bool,
    /// `blocked`: whether the header may be something other than a URL, as when a firewall has masked it.
    allows_blocked: bool,
    /// The valid hosts, each with the text that the URL's path must start with.
    hosts: Matcher<String>,
    /// These are matched against the URL without its scheme.
    regexes: Vec<Regex>,
}

impl Module for ValidReferers {
    const DIRECTIVES: &[DirectiveSpec] =
        &[DirectiveSpec::new("valid_referers", &[Context::Server, Context::Location])];

    fn define_variables(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<()> {
        if directive.name.text() == "valid_referers" {
            variables.define_settable(&Word::builtin(&format!("${VARIABLE}")))?;
        }
        Ok(())
    }

    fn merge(&mut self, block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        if block.context() == Context::Server {
            let names = block.all("server_name").flat_map(|directive| directive.arguments.iter());
            self.server_names = names.cloned().collect();
        }
        let mut arguments = Vec::new();
        for directive in block.all("valid_referers") {
            arguments.extend(directive.args_between(1, Directive::ANY_NUMBER)?);
        }
        if !arguments.is_empty() {
            self.rules = Some(Arc::new(Rules::read(&arguments, &self.server_names)?));
        }
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        let Some(rules) = &self.rules else { return };
        // The post-read phase runs the server's handlers, and the rewrite phase the chosen location's. Each
        // comes before the `if` directives of its block.
        location.add_handler(Phase::PostRead, CheckReferer(rules.clone()));
        location.add_handler(Phase::Rewrite, CheckReferer(rules.clone()));
    }
}

struct CheckReferer(Arc<Rules>);

#[async_trait]
impl Handler for CheckReferer {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        let is_valid = match request.head().headers.get(REFERER) {
            Some(referer) => self.0.admits(referer.as_bytes()),
            None => self.0.allows_none,
        };
        request.info.set_variable(VARIABLE, if is_valid { "" } else { "1" });
        Ok(Action::Continue)
    }
}

impl Rules {
    fn read(arguments: &[&Word], server_names: &[Word]) -> Result<Rules> {
        let hosts = Matcher::for_host_names();
        let mut rules = Rules { allows_none: false, allows_blocked: false, hosts, regexes: Vec::new() };
        for word in arguments {
            match word.text() {
                "" | "~" => return Err(word.expected("a referer")),
                "none" => rules.allows_none = true,
                "blocked" => rules.allows_blocked = true,
                "server_names" => {
                    for name in server_names {
                        rules.hosts.insert(name, |_| Ok(String::new()))?;
                    }
                }
                text if text.starts_with('~') => {
                    rules.regexes.push(values::regex(&word.skip_bytes(1), Case::Insensitive)?);
                }
                text => {
                    let (host, path) = text.split_at(text.find('/').unwrap_or(text.len()));
                    let inserted = rules.hosts.insert(&Word::builtin(host), |_| Ok(path.to_owned()));
                    inserted.map_err(|_| word.expected("a host, or a wildcard such as *.example.com"))?;
                }
            }
        }
        Ok(rules)
    }

    /// Returns whether a request may have the header `referer`. A match that is given up as too costly does
    /// not count.
    fn admits(&self, referer: &[u8]) -> bool {
        let Some(url) = without_scheme(referer) else { return self.allows_blocked };
        let host_length = url.iter().position(|byte| b"/:".contains(byte)).unwrap_or(url.len());
        if let Some((path_start, _)) = self.hosts.find(&url[..host_length]) {
            let path = memchr::memchr(b'/', url).map_or(&[][..], |slash| &url[slash..]);
            return path.starts_with(path_start.as_bytes());
        }
        self.regexes.iter().any(|regex| regex.is_match(url).unwrap_or(false))
    }
}

/// Returns the rest of an HTTP or HTTPS URL after its `://`.
fn without_scheme(url: &[u8]) -> Option<&[u8]> {
    ["http://", "https://"].into_iter().find_map(|scheme| {
        let (start, rest) = url.split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme.as_bytes()).then_some(rest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_mangled_referer_without_the_valid_host_is_admitted() {
        let rules = Rules::read(&[&Word::builtin("*.shop.example/a/")], &[]).unwrap();
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let mut referer = b"https://www.shop.example:443/a/b".to_vec();
            let position = random.usize(..referer.len());
            referer[position] = random.u8(..);
            referer.truncate(random.usize(position..=referer.len()));
            let has_host = memchr::memmem::find(&referer.to_ascii_lowercase(), b".shop.example").is_some();
            assert!(has_host || !rules.admits(&referer), "{}", referer.escape_ascii());
        }
    }
}
