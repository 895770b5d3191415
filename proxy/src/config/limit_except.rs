//! Reading `limit_except METHOD... { }`, which gives a location other guards, or another upstream, for every
//! method that it does not list.

use http::Method;
use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, Word};

use super::settings::BlockSettings;
use crate::http::{LimitExcept, LoadContext, Location};

/// The directives that may appear inside the block belong to modules, which also declare them elsewhere.
pub(super) const DIRECTIVES: &[DirectiveSpec] = &[
    DirectiveSpec::new("limit_except", &[Context::Location]),
    DirectiveSpec::new("allow", &[Context::LimitExcept]),
    DirectiveSpec::new("deny", &[Context::LimitExcept]),
    DirectiveSpec::new("proxy_pass", &[Context::LimitExcept]),
    DirectiveSpec::new("access_log", &[Context::LimitExcept]),
];

/// The methods that nginx lets the directive list.
const METHODS: &str = "GET HEAD POST PUT DELETE MKCOL COPY MOVE OPTIONS PROPFIND PROPPATCH LOCK UNLOCK PATCH";

/// Compiles `settings` to a location with the default route `route`. If the `location` block has
/// `limit_except`, the result also has a second location, with that block's directives on top of `settings`.
pub(super) fn build_location(
    location_block: Block<'_>,
    settings: &BlockSettings,
    route: &str,
    context: &mut LoadContext<'_, '_>,
) -> Result<Location> {
    let mut location = settings.build_location(route);
    if let Some(directive) = location_block.single("limit_except")? {
        let exempt_methods = read_methods(directive)?;
        let limited = settings.merged(location_block.enter(directive, Context::LimitExcept)?, context)?;
        let limit = LimitExcept { exempt_methods, location: limited.build_location(route) };
        location.limit_except = Some(Box::new(limit));
    }
    Ok(location)
}

fn read_methods(directive: &Directive) -> Result<Vec<Method>> {
    if directive.arguments.is_empty() {
        return Err(directive.wrong_argument_count(1, Directive::ANY_NUMBER));
    }
    let mut methods = directive.arguments.iter().map(parse_method).collect::<Result<Vec<_>>>()?;
    if methods.contains(&Method::GET) {
        methods.push(Method::HEAD);
    }
    Ok(methods)
}

fn parse_method(word: &Word) -> Result<Method> {
    let name = METHODS.split(' ').find(|name| name.eq_ignore_ascii_case(word.text()));
    name.and_then(|name| name.parse().ok()).ok_or_else(|| word.expected("a method, such as GET or POST"))
}
