//! Which directives exist, and in which kinds of block each may appear.
//!
//! The code that reads a directive also declares it, in a table of [`DirectiveSpec`]s. The loader gathers
//! those tables into a [`Grammar`], against which every block is checked before it is read.

use std::collections::BTreeSet;

use super::diagnostic::{Diagnostic, did_you_mean};
use super::nginx;
use super::word::Word;

/// The directives of a `location` that may also appear in an `if` inside it. Apart from `record` and `route`,
/// these are the ones that nginx allows there.
const ALLOWED_IN_IF: &str = "access_log add_header add_header_inherit add_trailer add_trailer_inherit charset \
    error_page expires grpc_pass gzip limit_rate limit_rate_after more_clear_headers more_clear_input_headers \
    more_set_headers more_set_input_headers override_charset proxy_pass record root route sendfile source_charset";

/// A kind of block. Each is named after the directive that opens it, unless noted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Context {
    /// The top level of the conf, outside any block.
    Top,
    /// nginx's `events` block, which holds only tuning.
    Events,
    Metrics,
    Counter,
    Gauge,
    Histogram,
    Summary,
    Event,
    Store,
    Usage,
    /// A `flow` or a `stock`.
    Meter,
    Quota,
    Http,
    Upstream,
    Server,
    Location,
    /// An `if` directly in a `server`.
    ServerIf,
    /// An `if` in a `location`.
    LocationIf,
    LimitExcept,
}

impl Context {
    /// The contexts of a setting that a `server` inherits from `http`, and a `location` from the block around
    /// it.
    pub const INHERITED: &[Context] = &[Context::Http, Context::Server, Context::Location];

    /// Returns the context of the block of the directive `name`, which stands in this context. The result is
    /// `None` if that directive has no block, or has one that holds data, as `map` does.
    pub(super) fn of_inner_block(self, name: &str) -> Option<Context> {
        let inner = match (self, name) {
            (Context::Top, "events") => Context::Events,
            (Context::Top, "metrics") => Context::Metrics,
            (Context::Top, "store") => Context::Store,
            (Context::Top, "usage") => Context::Usage,
            (Context::Top, "http") => Context::Http,
            (Context::Metrics, "counter") => Context::Counter,
            (Context::Metrics, "gauge") => Context::Gauge,
            (Context::Metrics, "histogram") => Context::Histogram,
            (Context::Metrics, "summary") => Context::Summary,
            (Context::Metrics, "event") => Context::Event,
            (Context::Usage, "flow" | "stock") => Context::Meter,
            (Context::Usage, "quota") => Context::Quota,
            (Context::Http, "upstream") => Context::Upstream,
            (Context::Http, "server") => Context::Server,
            (Context::Server | Context::Location, "location") => Context::Location,
            (Context::Server, "if") => Context::ServerIf,
            (Context::Location, "if") => Context::LocationIf,
            (Context::Location, "limit_except") => Context::LimitExcept,
            _ => return None,
        };
        Some(inner)
    }

    /// Returns the words that complete "is not allowed ...".
    fn description(self) -> &'static str {
        match self {
            Context::Top => "at the top level",
            Context::Events => "in \"events\"",
            Context::Metrics => "in \"metrics\"",
            Context::Counter => "in \"counter\"",
            Context::Gauge => "in \"gauge\"",
            Context::Histogram => "in \"histogram\"",
            Context::Summary => "in \"summary\"",
            Context::Event => "in \"event\"",
            Context::Store => "in \"store\"",
            Context::Usage => "in \"usage\"",
            Context::Meter => "in \"flow\" or \"stock\"",
            Context::Quota => "in \"quota\"",
            Context::Http => "in \"http\"",
            Context::Upstream => "in \"upstream\"",
            Context::Server => "in \"server\"",
            Context::Location => "in \"location\"",
            Context::LimitExcept => "in \"limit_except\"",
            Context::ServerIf => "in a server's \"if\"",
            Context::LocationIf => "in a location's \"if\"",
        }
    }
}

/// Declares a directive. The code that reads the directive checks its arguments.
#[derive(Clone, Copy, Debug)]
pub struct DirectiveSpec {
    /// The directive's name.
    pub name: &'static str,
    /// The kinds of block in which the directive may appear.
    pub contexts: &'static [Context],
}

impl DirectiveSpec {
    /// Declares that the directive `name` may appear in `contexts`.
    pub const fn new(name: &'static str, contexts: &'static [Context]) -> DirectiveSpec {
        DirectiveSpec { name, contexts }
    }
}

/// Every directive that a conf may use, by context.
#[derive(Default)]
pub struct Grammar {
    allowed: BTreeSet<(Context, &'static str)>,
    /// Added to the message for a directive that is rejected at the top level or in `http`.
    outer_hint: &'static str,
}

impl Grammar {
    /// Allows the directives of one table. Several tables may declare one name, each for its own contexts.
    pub fn add(&mut self, table: &[DirectiveSpec]) {
        for spec in table {
            self.allowed.extend(spec.contexts.iter().map(|&context| (context, spec.name)));
            let is_allowed_in_if = ALLOWED_IN_IF.split_ascii_whitespace().any(|name| name == spec.name);
            if is_allowed_in_if && spec.contexts.contains(&Context::Location) {
                self.allowed.insert((Context::LocationIf, spec.name));
            }
        }
    }

    /// Sets text to add to the message for a directive that is rejected at the top level or in `http`. The
    /// plugin's grammar lacks the directives for proxying, so the plugin sets a text which says that
    /// `shmeter-proxy` has them.
    pub(crate) fn set_outer_hint(&mut self, hint: &'static str) {
        self.outer_hint = hint;
    }

    /// Lists each directive's name once for each context in which the directive is allowed.
    pub fn directives(&self) -> impl Iterator<Item = (Context, &'static str)> {
        self.allowed.iter().copied()
    }

    pub(super) fn allows(&self, context: Context, name: &str) -> bool {
        // This shortens the names' `'static` lifetime, so that the set can be searched for a borrowed `name`.
        let allowed: &BTreeSet<(Context, &str)> = &self.allowed;
        allowed.contains(&(context, name))
    }

    /// Explains why the directive `name` is not allowed in `context`, and what to do about that.
    pub(super) fn explain_rejection(&self, context: Context, name: &Word) -> Diagnostic {
        let mut diagnostic = self.diagnose(context, name);
        if matches!(context, Context::Top | Context::Http) {
            diagnostic.message.push_str(self.outer_hint);
        }
        diagnostic
    }

    fn diagnose(&self, context: Context, name: &Word) -> Diagnostic {
        let right_places: Vec<&str> = self
            .directives()
            .filter(|&(_, known)| known == name.text())
            .map(|(right_context, _)| right_context.description())
            .collect();
        if !right_places.is_empty() {
            let wrong_place = context.description();
            return name.error(format!(
                "{name} is not allowed {wrong_place}; it goes {}",
                right_places.join(" or ")
            ));
        }
        // A directive that nginx has and this grammar lacks may have a message of its own.
        if let Some(diagnostic) = nginx::directive_error(name) {
            return diagnostic;
        }
        let allowed_here = self.directives().filter(|&(known, _)| known == context).map(|(_, known)| known);
        // The parser handles `include` itself, so no table declares it, though it is allowed in every block.
        let hint = did_you_mean(name.text(), allowed_here.chain(["include"]));
        name.error(format!("unknown directive {name}{hint}"))
    }
}
