//! What a module is. A module implements one feature of the `http` block, and owns that feature's directives,
//! settings, variables and handlers.
//!
//! When a conf is loaded, each module's settings flow down through the blocks:
//!
//! ```text
//! Default::default() > merge(http) > clone, merge(server) > clone, merge(location) > ...
//!                           |               |                      |
//!                       service()       install()              install()
//! ```
//!
//! `modules/mod.rs` lists the modules, and `CONTRIBUTING.md` explains one of them step by step.

use shmeter_pingora::syntax::{Block, ConfigSnapshot, Context, Directive, DirectiveSpec, Result, Span};
use shmeter_pingora::vars::{VariableRegistry, VariableSpec};

use super::location::Location;
use super::service::Service;
use crate::logs::Destination;
use crate::net::tls::Identity;

/// A feature of the `http` block. A value of the implementing type is the feature's settings for one block,
/// and the default value is the settings of a conf that has none of the feature's directives.
pub(crate) trait Module: Clone + Default + 'static {
    /// The module's directives, and the blocks in which each may appear.
    const DIRECTIVES: &'static [DirectiveSpec];

    /// The variables that the module adds.
    const VARIABLES: &'static [VariableSpec] = &[];

    /// Defines the variables that `directive` sets, if it is one of the module's. This is called for every
    /// directive of `http` and of the blocks inside it, before any is merged, because a conf may use a
    /// variable above the directive that sets it.
    fn define_variables(_directive: &Directive, _variables: &mut VariableRegistry<'_>) -> Result<()> {
        Ok(())
    }

    /// Drops the settings of a location that an `if` inside it does not inherit. By default it inherits all,
    /// even those that a nested location does not.
    fn enter_if(&mut self) {}

    /// Applies the module's directives in `block`, which is `http`, a `server` or a `location`. It may also be
    /// an `if` or a `limit_except` in a location, but only one that has a directive of this module.
    ///
    /// `self` starts as a copy of the enclosing block's settings. So a setting is inherited unless this
    /// method overwrites it.
    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()>;

    /// Adds the handlers, filters and loggers that these settings need to a server or a location. If the
    /// settings leave the feature off, this must add nothing, so that the feature costs the location's
    /// requests nothing.
    fn install(&self, location: &mut Location);

    /// Returns the module's hooks for work that belongs to no request, such as opening log files, if it has
    /// any. This is called on the settings of the `http` block, after the whole block has been read.
    fn service(&self) -> Option<Box<dyn Service>> {
        None
    }
}

/// What a module may use while it reads its directives.
pub(crate) struct LoadContext<'a, 'conf> {
    /// Compiles arguments that may have variables.
    pub(crate) variables: &'a mut VariableRegistry<'conf>,
    /// Reads files and resolves host names. The snapshot records the results, and the master sends it to the
    /// workers, so that they all build the same conf.
    pub(crate) snapshot: &'a mut ConfigSnapshot,
    /// The pattern of the `location` that is being read. The pattern is empty in `http` and `server`.
    pub(crate) location: LocationPattern,
    /// The logs that modules will write, each with where the conf first names it. The loader checks that
    /// none is also the conf, the zone, the pid file or the sink's file.
    pub(crate) log_files: Vec<(Destination, Span)>,
    /// The certificates that modules present to other servers. A built-in metric shows when they expire.
    pub(crate) client_identities: Vec<Identity>,
}

/// What a `location` matches.
#[derive(Default)]
pub(crate) struct LocationPattern {
    /// The path, the prefix or the regular expression, without any modifier such as `=`.
    pub(crate) text: Box<str>,
    pub(crate) is_regex: bool,
    /// Whether the pattern is `@NAME`.
    pub(crate) is_named: bool,
}

/// The form of [`Module`] that can be a trait object, so that one list can hold the settings of every module.
/// Every module has this trait automatically.
pub(crate) trait DynModule {
    fn directives(&self) -> &'static [DirectiveSpec];

    fn variables(&self) -> &'static [VariableSpec];

    fn define_variables(&self, directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<()>;

    /// Returns the settings for `block`, which is inside the block that has these settings.
    fn merged(&self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<Box<dyn DynModule>>;

    fn install(&self, location: &mut Location);

    fn service(&self) -> Option<Box<dyn Service>>;
}

impl<M: Module> DynModule for M {
    fn directives(&self) -> &'static [DirectiveSpec] {
        M::DIRECTIVES
    }

    fn variables(&self) -> &'static [VariableSpec] {
        M::VARIABLES
    }

    fn define_variables(&self, directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<()> {
        <M as Module>::define_variables(directive, variables)
    }

    fn merged(&self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<Box<dyn DynModule>> {
        let mut settings = self.clone();
        // A `limit_except` block inherits as an `if` does.
        let is_if = matches!(block.context(), Context::LocationIf | Context::LimitExcept);
        if is_if {
            settings.enter_if();
        }
        if !is_if || M::DIRECTIVES.iter().any(|spec| block.all(spec.name).next().is_some()) {
            settings.merge(block, context)?;
        }
        Ok(Box::new(settings))
    }

    fn install(&self, location: &mut Location) {
        Module::install(self, location);
    }

    fn service(&self) -> Option<Box<dyn Service>> {
        Module::service(self)
    }
}
