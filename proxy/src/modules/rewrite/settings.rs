//! The directives of the rewrite module, and how its settings are inherited.
//!
//! A block's *script* is its `rewrite`, `if`, `set`, `break` and `return` directives, in the conf's order.

use shmeter_pingora::syntax::{Block, Context, Directive, DirectiveSpec, Result, values};
use shmeter_pingora::vars::{NoUninitializedWarning, VariableRegistry};

use super::script::CompiledScript;
use super::step::{self, Step};
use crate::http::{LoadContext, Location, Module};

const IN_SCRIPT: &[Context] = &[Context::Server, Context::Location, Context::ServerIf, Context::LocationIf];
const ANYWHERE: &[Context] =
    &[Context::Http, Context::Server, Context::Location, Context::ServerIf, Context::LocationIf];

/// The settings of the rewrite module for one block.
#[derive(Clone)]
pub(crate) struct Rewrite {
    /// The block's own script, which may have no steps, and `rewrite_log`, which is inherited.
    script: CompiledScript,
    warns_of_uninitialized: bool,
}

impl Default for Rewrite {
    fn default() -> Rewrite {
        Rewrite { script: CompiledScript::default(), warns_of_uninitialized: true }
    }
}

impl Module for Rewrite {
    const DIRECTIVES: &[DirectiveSpec] = &[
        DirectiveSpec::new("break", IN_SCRIPT),
        DirectiveSpec::new("if", &[Context::Server, Context::Location]),
        DirectiveSpec::new("return", IN_SCRIPT),
        DirectiveSpec::new("rewrite", IN_SCRIPT),
        DirectiveSpec::new("set", IN_SCRIPT),
        DirectiveSpec::new("rewrite_log", ANYWHERE),
        DirectiveSpec::new("uninitialized_variable_warn", ANYWHERE),
    ];

    fn define_variables(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<()> {
        step::define_variables(directive, variables)
    }

    /// The steps inside an `if` are part of the script of the location around it.
    fn enter_if(&mut self) {
        self.script.steps = Default::default();
    }

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        if block.context() != Context::LocationIf {
            self.script.steps = Step::read_all(block, context)?.into();
            self.script.remembers_maps = !matches!(self.script.steps[..], [Step::Return { .. }]);
        }
        block.merge_value("rewrite_log", &mut self.script.is_logged, values::switch)?;
        block.merge_value("uninitialized_variable_warn", &mut self.warns_of_uninitialized, values::switch)
    }

    fn install(&self, location: &mut Location) {
        if !self.script.steps.is_empty() {
            location.always_returns = step::always_returns(&self.script.steps);
            location.script = Some(Box::new(self.script.clone()));
        }
        if !self.warns_of_uninitialized {
            location.settings.by_type.insert(NoUninitializedWarning);
        }
    }
}
