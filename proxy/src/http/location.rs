//! A `location` block as it is compiled at load time: exactly the handlers, filters and loggers that its
//! requests need.

use std::sync::Arc;

use http::Method;

use super::filter::ResponseFilter;
use super::guard::Guard;
use super::handler::{Handler, Logger, Phase};
use super::request::RequestSettings;
use super::script::Script;

/// How the requests for one location are handled. Each module adds its part in
/// [`Module::install`](super::Module::install).
///
/// A `server` block is also compiled to a location, which handles the requests that match none of its
/// `location`s.
pub(crate) struct Location {
    /// The settings that need no handler to apply them, such as `client_max_body_size`, and the response
    /// filters.
    pub(crate) settings: RequestSettings,
    /// Whether a request that lacks only the final slash of the location's prefix is redirected to the path
    /// with the slash. As in nginx, this is `true` for locations that proxy.
    pub(crate) redirects_to_slash: bool,
    /// Whether the location has `internal`, so that only a rewrite or an internal redirect can reach it.
    pub(crate) is_internal: bool,
    /// The block's `rewrite`, `if`, `set`, `break` and `return` directives, if it has any.
    pub(crate) script: Option<Box<dyn Script>>,
    /// Whether the script has a `return` that no request can stay in the location without reaching.
    pub(crate) always_returns: bool,
    /// For each `if` of a `location`, the location that handles a request once that condition has held.
    pub(crate) branches: Vec<Location>,
    pub(crate) limit_except: Option<Box<LimitExcept>>,
    /// The guards that modules have added, until the `satisfy` module turns them into handlers.
    guards: Vec<Arc<dyn Guard>>,
    /// The handlers of each phase, indexed by `Phase`. As in nginx, a request goes through the phases in
    /// order.
    handlers: [Vec<Box<dyn Handler>>; Phase::COUNT],
    pub(super) loggers: Vec<Box<dyn Logger>>,
}

/// A compiled `limit_except` block.
pub(crate) struct LimitExcept {
    pub(crate) exempt_methods: Vec<Method>,
    /// The location that handles the requests with any other method.
    pub(crate) location: Location,
}

impl Location {
    /// Creates a location with no handlers.
    pub(crate) fn new(settings: RequestSettings) -> Location {
        Location {
            settings,
            redirects_to_slash: false,
            is_internal: false,
            script: None,
            always_returns: false,
            branches: Vec::new(),
            limit_except: None,
            guards: Vec::new(),
            handlers: Default::default(),
            loggers: Vec::new(),
        }
    }

    /// Adds a handler, which runs after the handlers that `phase` already has.
    pub(crate) fn add_handler(&mut self, phase: Phase, handler: impl Handler + 'static) {
        self.handlers[phase as usize].push(Box::new(handler));
    }

    /// Adds a handler, which runs before the handlers that `phase` already has.
    pub(crate) fn add_first_handler(&mut self, phase: Phase, handler: impl Handler + 'static) {
        self.handlers[phase as usize].insert(0, Box::new(handler));
    }

    /// Adds a guard, which is asked after the guards that the location already has.
    pub(crate) fn add_guard(&mut self, guard: impl Guard + 'static) {
        self.guards.push(Arc::new(guard));
    }

    /// Returns the guards that have been added, for the caller to run.
    pub(crate) fn take_guards(&mut self) -> Vec<Arc<dyn Guard>> {
        std::mem::take(&mut self.guards)
    }

    /// Adds a filter, which runs after the filters that the location already has.
    pub(crate) fn add_filter(&mut self, filter: impl ResponseFilter + 'static) {
        self.settings.filters.push(Box::new(filter));
    }

    /// Adds a logger.
    pub(crate) fn add_logger(&mut self, logger: impl Logger + 'static) {
        self.loggers.push(Box::new(logger));
    }

    /// Returns whether a module has added a handler to the content phase, or a `return` takes its place.
    pub(crate) fn has_content_handler(&self) -> bool {
        self.always_returns || !self.handlers(Phase::Content).is_empty()
    }

    /// Returns whether the location has a `root` or an `alias`, from which it answers if nothing else does.
    pub(crate) fn serves_files(&self) -> bool {
        !self.handlers(Phase::DefaultContent).is_empty()
    }

    pub(super) fn handlers(&self, phase: Phase) -> &[Box<dyn Handler>] {
        &self.handlers[phase as usize]
    }
}
