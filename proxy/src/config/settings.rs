//! The settings of one `http`, `server` or `location` block, which the blocks inside it inherit.
//!
//! Each module (a feature, such as proxying) has settings of its own. A few *core* settings, such as
//! `client_max_body_size`, belong to no module.

use std::sync::Arc;
use std::time::Duration;

use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result, Word, values};
use shmeter_pingora::vars::{Stage, Template, VariableRegistry};

use crate::http::{DynModule, LoadContext, Location, RequestSettings, Service};
use crate::modules;
use crate::net::KeepAlive;

/// The directives of the settings that belong to no module.
pub(super) const DIRECTIVES: &[DirectiveSpec] = &[
    DirectiveSpec::new("route", Context::INHERITED),
    DirectiveSpec::new("record", Context::INHERITED),
    DirectiveSpec::new("client_max_body_size", Context::INHERITED),
    DirectiveSpec::new("keepalive_timeout", Context::INHERITED),
];

/// nginx's default for `client_max_body_size`, 1 MiB.
const DEFAULT_MAX_BODY_SIZE: u64 = 1 << 20;

pub(super) struct BlockSettings {
    core: CoreSettings,
    /// The settings of each module, in the order of [`modules::all`].
    modules: Vec<Box<dyn DynModule>>,
}

#[derive(Clone)]
struct CoreSettings {
    /// The value of `$route`, a short name for the location that metrics use as a label in place of the URL.
    /// `None` if neither this block nor one around it has the `route` directive.
    route: Option<Route>,
    /// Whether requests are counted in metrics, events and usage. `record off` makes this false.
    record: bool,
    /// `None` means no limit.
    max_body_size: Option<u64>,
    keepalive_timeout: Duration,
}

/// The argument of a `route` directive.
#[derive(Clone)]
enum Route {
    Literal(Arc<str>),
    Variable(Template),
}

impl BlockSettings {
    /// Returns the settings that apply where a conf says nothing.
    pub(super) fn defaults() -> BlockSettings {
        let core = CoreSettings {
            route: None,
            record: true,
            max_body_size: Some(DEFAULT_MAX_BODY_SIZE),
            keepalive_timeout: KeepAlive::DEFAULT.0,
        };
        BlockSettings { core, modules: modules::all() }
    }

    /// Returns the settings of `block`, which is directly inside the block that has these settings.
    pub(super) fn merged(
        &self,
        block: Block<'_>,
        context: &mut LoadContext<'_, '_>,
    ) -> Result<BlockSettings> {
        let mut core = self.core.clone();
        block.merge_value("route", &mut core.route, |word| parse_route(word, context.variables))?;
        block.merge_value("record", &mut core.record, values::switch)?;
        block.merge_value("client_max_body_size", &mut core.max_body_size, parse_max_body_size)?;
        if let Some(directive) = block.single("keepalive_timeout")? {
            // The module `client_limits` reads the second argument.
            let (timeout, _) = directive.first_arg_and_rest(2)?;
            core.keepalive_timeout = values::time(timeout)?;
        }

        let mut modules = Vec::new();
        for module in &self.modules {
            modules.push(module.merged(block, context)?);
        }
        Ok(BlockSettings { core, modules })
    }

    /// Compiles these settings into a location. `default_route` is the location's `$route` if no `route`
    /// applies.
    pub(super) fn build_location(&self, default_route: &str) -> Location {
        let (route, variable_route) = match self.core.route.clone() {
            Some(Route::Literal(name)) => (name, None),
            Some(Route::Variable(template)) => (default_route.into(), Some(template)),
            None => (default_route.into(), None),
        };
        let mut location = Location::new(RequestSettings {
            route,
            variable_route,
            record: self.core.record,
            max_body_size: self.core.max_body_size,
            keepalive_timeout: self.core.keepalive_timeout,
            ..RequestSettings::default()
        });
        for module in &self.modules {
            module.install(&mut location);
        }
        location
    }

    /// Returns the modules' services, which do the work that belongs to no request, such as health checks.
    /// `self` must be the settings of the `http` block, and the whole block must have been read.
    pub(super) fn into_services(self) -> Vec<Box<dyn Service>> {
        self.modules.iter().filter_map(|module| module.service()).collect()
    }
}

fn parse_route(word: &Word, variables: &mut VariableRegistry<'_>) -> Result<Option<Route>> {
    if word.has_variable() {
        return Ok(Some(Route::Variable(variables.compile(word, Stage::Response)?)));
    }
    Ok(Some(Route::Literal(word.text().into())))
}

/// As in nginx, 0 means no limit.
fn parse_max_body_size(word: &Word) -> Result<Option<u64>> {
    let size = values::size(word)?;
    Ok(if size == 0 { None } else { Some(size) })
}
